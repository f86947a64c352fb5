"""Keeps two tasks from continuing one conversation at once: both would write to its history."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import runs, tasks


def check_free(tx: Transaction, task: Task) -> None:
    """Refuse a task unless it runs after the last unfinished one with the same conversation."""
    if not (wanted := task.continuation.agent_conversation_id):
        return
    unfinished = tasks.unfinished(tx.db)
    behind = _waiting_for(tx, task.id, unfinished)
    rivals = [
        other.id
        for other in unfinished
        if (other.agent, other.continuation.agent_conversation_id) == (task.agent, wanted)
        and other.id not in behind
    ]
    if rivals and (last := rivals[-1]) not in task.after:
        ended = task.HasField("end_time")
        way_out = "wait for its end" if ended else f"queue this one with --after {last}"
        raise FailedPrecondition(
            f"Task {last} carries on that conversation already; tell it more with"
            f" `shiftboss send {last} TEXT`, or {way_out}.",
            reason="CONVERSATION_IN_USE",
        )


def _waiting_for(tx: Transaction, id: str, unfinished: Iterable[Task]) -> set[str]:
    """Return the given id, and the ids of the tasks that cannot start until that task succeeds."""
    found = {id}
    for other in unfinished:
        if not found.isdisjoint(other.after) and not runs.of_task(tx.db, other.id):
            found.add(other.id)
    return found
