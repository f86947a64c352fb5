"""The state of a task's background jobs: its teardown, and its push to a pull request."""

from collections.abc import Collection
from datetime import timedelta

from shiftboss.internal.runner.v1 import errands_pb2
from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandResult
from shiftboss.scheduler.v1 import scheduler_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Chore
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import archive, mirror_tasks, repo_sync, saving, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import backoff
from shiftboss_scheduler.store import runs, tasks

_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=30)
_MOST_PUSHES = 6


def ready(tx: Transaction, under_way: Collection[str]) -> list[str]:
    """Return the ids of the tasks whose background job can start."""
    due = {task.id: task for task in tasks.with_background_jobs_due(tx.db, tx.now)}
    return [
        id
        for id, task in due.items()
        if id not in under_way
        and not runs.of_task(tx.db, id)
        # A pull request is stacked on that of the task's dependency, which must be pushed first.
        and (task.HasField("teardown") or due.keys().isdisjoint(task.after))
    ]


def begin(tx: Transaction, under_way: Collection[str]) -> list[Errand]:
    """Do the steps that need no runner, and return the repository operations for the rest."""
    errands = []
    for task in (tasks.get(tx.db, id) for id in ready(tx, under_way)):
        if task.HasField("teardown"):
            if _begin_teardown(tx, task):
                errands.append(work.errand(tx, task, errands_pb2.ERRAND_KIND_TEARDOWN))
        elif task.pull_request.HasField("push"):
            errands.append(work.errand(tx, task, errands_pb2.ERRAND_KIND_PUSH))
    return errands


def finish(tx: Transaction, sent: Errand, result: ErrandResult) -> None:
    if tasks.was_deleted(tx.db, sent.task.id):
        return
    if result.HasField("standing"):
        work.record_operation_status(tx, sent, result.standing)
    task = tasks.get(tx.db, sent.task.id)
    if sent.kind == errands_pb2.ERRAND_KIND_TEARDOWN:
        _finish_teardown(tx, task, result.problem)
    elif task.pull_request.HasField("push") and task.run_count == sent.task.run_count:
        _finish_push(tx, task, result.problem)


def _begin_teardown(tx: Transaction, task: Task) -> bool:
    """Start a teardown, and return whether a runner may still have to remove a worktree."""
    task.teardown.ClearField("retry_time")
    try:
        archive.clear_away(tx, task)
    except FailedPrecondition as error:
        _finish_teardown(tx, task, str(error))
        return False
    if task.checkout == work_pb2.CHECKOUT_IN_PLACE or not task.run_count:
        _finish_teardown(tx, task, "")
        return False
    repo_sync.release(tx, task)
    if ancestor := mirror_tasks.released_ancestor(
        tx, task
    ):  # This task may have been running when its ancestor's worktree was released.
        repo_sync.ask(tx, ancestor.id, tx.home_of(task), errands_pb2.ERRAND_KIND_RELEASE)
    if tx.home_of(task) not in tx.machines:
        # The machine with the task's repository has left the fleet.
        task.worktree = ""
        _finish_teardown(tx, task, "")
        return False
    saving.reconsider(tx, task)
    return True


def _finish_teardown(tx: Transaction, task: Task, problem: str) -> None:
    note = ""
    if problem:
        note = _note_failure(tx, task.teardown, problem, "The teardown")
    else:
        task.ClearField("teardown")
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)


def _finish_push(tx: Transaction, task: Task, problem: str) -> None:
    note, push = "", task.pull_request.push
    if not problem:
        task.pull_request.ClearField("push")
    else:
        note = _note_failure(tx, push, problem, "The push")
        if push.failure_count >= _MOST_PUSHES:
            push.ClearField("retry_time")
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)


def _note_failure(tx: Transaction, job: Chore, problem: str, what: str) -> str:
    """Schedule the next attempt, and return a note unless the problem is the same as last time."""
    note = "" if problem == job.problem else f"{what} failed, and will be tried again. {problem}"
    job.problem = problem
    job.failure_count += 1
    wait = backoff(job.failure_count, _FIRST_RETRY, _LONGEST_RETRY)
    job.retry_time.CopyFrom(to_timestamp(tx.now + wait))
    return note
