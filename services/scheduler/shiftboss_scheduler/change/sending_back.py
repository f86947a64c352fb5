"""Asks a task's agent to resolve the conflict that keeps its branch from being merged."""

from shiftboss.scheduler.v1.pause_pb2 import Actor
from shiftboss.scheduler.v1.review_pb2 import SendBackTaskRequest
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.conflicts import git_steps, is_published
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import follow_ups
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import tasks


def send_back(tx: Transaction, request: SendBackTaskRequest, actor: Actor.ValueType) -> None:
    task = tasks.get(tx.db, request.id)
    if not task.branch:
        raise FailedPrecondition(f"Task {task.id} has no branch, so it has no conflict to resolve.")
    message = SendMessageRequest(id=task.id, text=_orders(task), request_id=request.request_id)
    follow_ups.send(tx, message, actor)


def _orders(task: Task) -> str:
    begin, go_on = git_steps(task)
    pushed = " Do not rebase: your branch has a pull request." * is_published(task)
    return (
        f"Your branch, {task.branch}, cannot be merged into {task.base}, which has changed in ways"
        " that conflict with your work. Bring it up to date, in your working directory:\n\n"
        f"1. Run `{begin}`. That branch is local, so there is nothing to fetch.{pushed}\n"
        "2. Resolve each conflict so that both your change and theirs keep working, and `git add`"
        " the files.\n"
        f"3. Run `{go_on}`, and repeat step 2 until git has finished.\n"
        "4. Make sure that no conflict marker is left, and that your work still does its job.\n\n"
        f"Do not push, switch branches or change {task.base}. End by saying what conflicted, and"
        " how you resolved it."
    )
