"""Several attempts at one prompt."""

from sqlalchemy import Connection

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_archived, is_merged
from shiftboss_scheduler.store import tasks


def others(db: Connection, task: Task) -> list[Task]:
    """Return the attempts beside a task, except those that were deleted."""
    return [one for id in task.attempts.tasks if id != task.id and (one := tasks.find(db, id))]


def chosen(db: Connection, task: Task) -> Task | None:
    """Return the attempt that was merged, or else the only one that is not archived."""
    attempts = [task, *others(db, task)]
    left = list(filter(has_won, attempts)) or [one for one in attempts if not is_archived(one)]
    return left[0] if len(left) == 1 else None


def has_won(task: Task) -> bool:
    """An attempt that made the same changes as the chosen one looks merged too, but has not won."""
    return is_merged(task) and task.attempts.chosen == task.id
