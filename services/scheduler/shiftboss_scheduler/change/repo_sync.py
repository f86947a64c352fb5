"""The jobs that send a task's code to the server, fetch it home, or release a worktree."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpKind, RepoOpResult
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.contracts.task_states import in_merge_queue, is_archived, is_auxiliary
from shiftboss_scheduler.change import kept_worktrees, merge_entries, repo_queue, saving, work
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks
from shiftboss_scheduler.store.repo_jobs import Job

KINDS = (
    repo_ops_pb2.REPO_OP_KIND_SEND,
    repo_ops_pb2.REPO_OP_KIND_FETCH,
    repo_ops_pb2.REPO_OP_KIND_RELEASE,
)


def ask(tx: Transaction, task_id: str, machine: str, kind: RepoOpKind.ValueType) -> None:
    if machine in tx.machines:
        repo_queue.add(tx, kind, task_id, machine)


def release(tx: Transaction, task: Task) -> None:
    """Ask the machine of a task's latest run to release its worktree, unless it is the home."""
    if task.HasField("changes") and task.machine != tx.home_of(task):
        ask(tx, task.id, task.machine, repo_ops_pb2.REPO_OP_KIND_RELEASE)


def refresh_op(tx: Transaction, task: Task) -> RepoOp:
    return work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_SEND)


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts: dict[object, Attempt] = {}
    for job in jobs:
        task = tasks.find(tx.db, job.subject)
        if not (task and _is_wanted(tx, job, task)):
            repo_queue.remove(tx, job)
            if task and job.kind == repo_ops_pb2.REPO_OP_KIND_RELEASE:
                _note_kept_worktree(tx, task, job.machine, RepoOpResult())
            continue
        # New tasks with the same base need the same commits, so they share a transfer.
        is_plain = not (task.run_count or task.after or is_auxiliary(task))
        is_new = is_plain and job.kind == repo_ops_pb2.REPO_OP_KIND_SEND
        key = (job.machine, task.project, task.base, task.branch) if is_new else job
        if key not in attempts:
            attempts[key] = Attempt(work.repo_op(tx, task, job.kind, job.machine), [])
        attempts[key].jobs.append(job)
    return list(attempts.values())


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    sent, sends = attempt.op.task, attempt.op.kind == repo_ops_pb2.REPO_OP_KIND_SEND
    for job in attempt.jobs:
        if not (task := tasks.find(tx.db, job.subject)):
            continue
        # Only a failed send from the home machine is final. The rest are retried, since another
        # machine must not keep the only copy of the work.
        if result.problem and not (sends and job.machine == tx.home_of(task)):
            repo_queue.retry(tx, job)
        else:
            repo_queue.remove(tx, job)
        if job.kind == repo_ops_pb2.REPO_OP_KIND_RELEASE:
            _record_release(tx, job, task, attempt.op, result)
        elif job.kind == repo_ops_pb2.REPO_OP_KIND_FETCH and task.run_count == sent.run_count:
            _record_kept_files(tx, task, result.branch_status.changes)
        if sends and _is_wanted(tx, job, task):
            if task.run_count == sent.run_count and _needs_the_same(task, sent):
                _record_send_result(tx, task, job.machine, result.problem)
            else:
                ask(tx, task.id, job.machine, job.kind)


def _record_kept_files(tx: Transaction, task: Task, found: Changes) -> None:
    """Record where a pod's uncommitted files are, now that they have come home."""
    if found.kept_folder and not task.changes.kept_folder:
        task.changes.kept_folder = found.kept_folder
        task.changes.ignored_paths[:] = found.ignored_paths
        task.changes.left_out_paths[:] = found.left_out_paths
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def _record_release(
    tx: Transaction, job: Job, task: Task, op: RepoOp, result: RepoOpResult
) -> None:
    _note_kept_worktree(tx, task, job.machine, result)
    if result.has_new_work:
        ask(tx, task.id, tx.home_of(task), repo_ops_pb2.REPO_OP_KIND_FETCH)
    is_latest = task.machine == job.machine and is_archived(task) and not task.archive_requested
    if result.has_new_work and is_latest:
        kept_worktrees.return_to_review(
            tx, work.record_operation_status(tx, op, result.branch_status)
        )
    elif result.has_new_work or result.why_kept:
        repo_queue.add(tx, job.kind, task.id, job.machine)
        repo_queue.retry(tx, job, kept_worktrees.delay(tx, task))


def _note_kept_worktree(tx: Transaction, task: Task, machine: str, result: RepoOpResult) -> None:
    had = machine in task.kept_worktrees
    note = kept_worktrees.note(task, machine, result)
    if note or (had and not result.why_kept):
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, note)


def _needs_the_same(task: Task, sent: Task) -> bool:
    return all(
        getattr(task, name) == getattr(sent, name)
        for name in ("project", "base", "branch", "after")
    )


def _record_send_result(tx: Transaction, task: Task, machine: str, problem: str) -> None:
    if not problem:
        task.unsent_machine = ""
        saving.reconsider(tx, task)
        if in_merge_queue(task):
            merge_entries.wake(tx, task.project)
        if machine != tx.home_of(task):
            ask(tx, task.id, tx.home_of(task), repo_ops_pb2.REPO_OP_KIND_FETCH)
        return
    at_home = machine == tx.home_of(task)
    if at_home or task.HasField("relocation"):
        task.travel_problem = problem if at_home else ""
        task.ClearField("relocation")
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, f"It stays on {machine}. {problem}")


def _is_wanted(tx: Transaction, job: Job, task: Task) -> bool:
    run = runs.of_task(tx.db, task.id)
    # During a run nothing is sent. The run's end adds a new job if one is needed.
    if job.kind == repo_ops_pb2.REPO_OP_KIND_SEND:
        if is_auxiliary(task) and is_archived(task):
            return False
        return not run and saving.can_travel(task) and saving.unsent_on(tx, task) == job.machine
    if job.kind == repo_ops_pb2.REPO_OP_KIND_RELEASE:
        has_left = is_archived(task) or task.machine != job.machine
        return has_left and not (run and run.machine == job.machine)
    return True


HANDLER = Handler(_begin, _finish, at_once=4)
