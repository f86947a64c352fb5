"""The job that cleans up after an archived task."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import (
    REPO_OP_KIND_PUSH,
    REPO_OP_KIND_RELEASE,
    REPO_OP_KIND_TEARDOWN,
    RepoOp,
    RepoOpResult,
)
from shiftboss.scheduler.v1 import scheduler_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_archived, is_merged
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import (
    archive,
    kept_worktrees,
    mirror_tasks,
    repo_queue,
    repo_sync,
    saving,
    work,
)
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks
from shiftboss_scheduler.store.repo_jobs import Job


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts = []
    for job in jobs:
        task = tasks.find(tx.db, job.subject)
        # The end of a task's run adds the job again.
        if not (task and task.HasField("teardown")) or runs.of_task(tx.db, task.id):
            repo_queue.remove(tx, job)
        elif _needs_runner(tx, job, task):
            op = work.repo_op(tx, task, REPO_OP_KIND_TEARDOWN)
            op.is_base = not task.changes.file_count and is_base(tx, task)
            attempts.append(Attempt(op, [job]))
    return attempts


def is_base(tx: Transaction, task: Task) -> bool:
    """Return whether another task that may still run or land has named this one's branch."""
    ids = tasks.mentioning(tx.db, task.branch) if task.branch else []
    return any(
        other.project == task.project
        and task.branch in (other.base, other.branch)
        and not (is_archived(other) and (is_merged(other) or not other.changes.file_count))
        for other in (tasks.get(tx.db, id) for id in ids if str(id) != task.id)
    )


def record_status(tx: Transaction, op: RepoOp, result: RepoOpResult) -> Task | None:
    """Record an operation that may have removed a task's branch. Return the task, if it exists."""
    task = work.record_result(tx, op, result)
    if task and result.removed_branch:
        for other in tasks.based_on(tx.db, task.project, task.branch):
            other.base = task.base
            note = f"Its base is now {task.base}, which has all that {task.branch} had."
            saving.record(tx, other, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    return task


def _needs_runner(tx: Transaction, job: Job, task: Task) -> bool:
    """Do the steps that need no runner, and return whether one may have to remove a worktree."""
    task.teardown.ClearField("retry_time")
    if tx.home_of(task) in task.kept_worktrees and tx.home_of(task) in tx.machines:
        saving.reconsider(tx, task)  # The other steps are done, and a person may have undone some.
        return True
    try:
        archive.clear_away(tx, task)
    except FailedPrecondition as error:
        _record(tx, job, task, str(error))
        return False
    if task.checkout == work_pb2.CHECKOUT_IN_PLACE or not task.run_count:
        _record(tx, job, task, "")
        return False
    repo_sync.release(tx, task)
    # This task may have been running when its ancestor's worktree was released.
    if ancestor := mirror_tasks.released_ancestor(tx, task):
        repo_sync.ask(tx, ancestor.id, tx.home_of(task), REPO_OP_KIND_RELEASE)
    if tx.home_of(task) not in tx.machines:
        # The machine with the task's repository has left the fleet.
        task.worktree = ""
        task.kept_worktrees.pop(tx.home_of(task), "")
        _record(tx, job, task, "")
        return False
    saving.reconsider(tx, task)
    return True


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    job, op = attempt.jobs[0], attempt.op
    task = tasks.find(tx.db, op.task.id)
    if task and not is_archived(task):  # Its worktree on another machine had new work.
        repo_queue.remove(tx, job)
        return
    if task and task.archive_requested != op.task.archive_requested and _was_held(result):
        return  # The job begins again, as what the caller has asked for meanwhile.
    if not (task := record_status(tx, op, result)):
        return
    note = kept_worktrees.note(task, op.machine, result)
    if result.has_new_work:
        repo_queue.remove(tx, job)
        kept_worktrees.return_to_review(tx, task)
    elif result.why_kept:
        delay = kept_worktrees.delay(tx, task)
        task.teardown.CopyFrom(work_pb2.Chore(retry_time=to_timestamp(tx.now + delay)))
        repo_queue.retry(tx, job, delay)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    else:
        _record(tx, job, task, result.problem)


def _was_held(result: RepoOpResult) -> bool:
    return result.has_new_work or bool(result.why_kept)


def _record(tx: Transaction, job: Job, task: Task, problem: str) -> None:
    note = ""
    if problem:
        note = repo_queue.retry_visibly(tx, job, task.teardown, problem, "The teardown")
    else:
        task.ClearField("teardown")
        repo_queue.remove(tx, job)
        if task.pull_request.HasField("push"):
            repo_queue.add(tx, REPO_OP_KIND_PUSH, task.id)
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)


HANDLER = Handler(_begin, _finish)
