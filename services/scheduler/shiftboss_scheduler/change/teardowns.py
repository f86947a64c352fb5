"""The job that cleans up after an archived task."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import (
    REPO_OP_KIND_PUSH,
    REPO_OP_KIND_RELEASE,
    REPO_OP_KIND_TEARDOWN,
    RepoOpResult,
)
from shiftboss.scheduler.v1 import scheduler_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import archive, mirror_tasks, repo_queue, repo_sync, saving, work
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
            attempts.append(Attempt(work.repo_op(tx, task, REPO_OP_KIND_TEARDOWN), [job]))
    return attempts


def _needs_runner(tx: Transaction, job: Job, task: Task) -> bool:
    """Do the steps that need no runner, and return whether one may have to remove a worktree."""
    task.teardown.ClearField("retry_time")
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
        _record(tx, job, task, "")
        return False
    saving.reconsider(tx, task)
    return True


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    if task := work.record_result(tx, attempt.op, result):
        _record(tx, attempt.jobs[0], task, result.problem)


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
