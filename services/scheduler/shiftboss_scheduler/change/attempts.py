"""Keeps several attempts at one prompt in step: one start for all, and one that lands."""

import contextlib

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import archive, lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import attempts


def share_start(tx: Transaction, task: Task) -> None:
    """Give all the attempts the start of the first one to have any. The caller saves the task."""
    if task.attempts.tasks and not task.attempts.start_commit:
        task.attempts.start_commit = task.changes.start_commit
        for other in attempts.others(tx.db, task):
            other.attempts.start_commit = task.changes.start_commit
            saving.reconsider(tx, other)


def choose(tx: Transaction, merged: Task) -> None:
    """Archive the other attempts, now that one is merged."""
    others = attempts.others(tx.db, merged)
    if not merged.attempts.tasks or any(map(attempts.has_won, others)):
        return
    for task in (merged, *others):
        task.attempts.chosen = merged.id
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED)
    for other in others:
        # One that a person has taken over stays, and is listed as having lost.
        with contextlib.suppress(FailedPrecondition):
            archive.archive(tx, other.id, f"Archived, since attempt {merged.id} was merged.")
    lifecycle.tell_followers(tx, merged)
