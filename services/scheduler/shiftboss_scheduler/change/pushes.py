"""The job that pushes a task's branch to its pull request."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_PUSH, RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_scheduler.change import repo_queue, saving, work
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import repo_jobs, tasks
from shiftboss_scheduler.store.repo_jobs import Job

_MOST_TRIES = 6


def record_success(tx: Transaction, sent: RepoOp, result: RepoOpResult) -> None:
    task = work.record_result(tx, sent, result)
    if task and _is_served_by(task, sent):
        task.pull_request.ClearField("push")
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts = []
    for job in jobs:
        task = tasks.find(tx.db, job.subject)
        # A teardown goes first, and its end adds the job again.
        if not (task and _is_pending(task)) or task.HasField("teardown"):
            repo_queue.remove(tx, job)
        # A pull request is stacked on that of the task's dependency, which must be pushed first.
        elif not repo_jobs.any_due(tx.db, job.kind, _below(tx, task), tx.now):
            op = work.repo_op(tx, task, REPO_OP_KIND_PUSH)
            # A round's fix must not bring back a pull request that someone has closed.
            op.only_if_open = bool(task.following.round_state)
            attempts.append(Attempt(op, [job]))
    return attempts


def _below(tx: Transaction, task: Task) -> list[int]:
    return [int(source.id) for source in Chains(tx).sources(task)]


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    [job], sent = attempt.jobs, attempt.op
    if not result.problem:
        record_success(tx, sent, result)
    elif (task := work.record_result(tx, sent, result)) and _is_served_by(task, sent):
        push = task.pull_request.push
        note = repo_queue.retry_visibly(tx, job, push, result.problem, "The push")
        if push.failure_count >= _MOST_TRIES:
            push.ClearField("retry_time")
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
        if push.HasField("retry_time"):
            return
    repo_queue.remove(tx, job)


def _is_pending(task: Task) -> bool:
    return task.pull_request.HasField("push") and task.pull_request.push.failure_count < _MOST_TRIES


def _is_served_by(task: Task, sent: RepoOp) -> bool:
    """Return whether the task waits for a push, and has not run again since `sent`."""
    return task.pull_request.HasField("push") and task.run_count == sent.task.run_count


HANDLER = Handler(_begin, _finish)
