"""The rules of the board."""

from collections.abc import Iterable

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.column_pb2 import (
    COLUMN_AWAITING,
    COLUMN_DONE,
    COLUMN_FUTURE,
    COLUMN_LATER,
    COLUMN_NEXT,
    COLUMN_NOW,
    Column,
)
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_CLOSED, REVIEW_STATE_UNREVIEWED
from shiftboss_common.contracts.task_states import is_merged

ACTIVE = (COLUMN_NOW, COLUMN_NEXT)
PUT_OFF = (COLUMN_LATER, COLUMN_FUTURE, COLUMN_AWAITING)
CHRONIC_COUNT = 3


def column_after(task: Task, kind: TaskEventKind.ValueType, *, revived: bool) -> Column.ValueType:
    """Return the column of a task's card after an event. A merge counts through its archive event.

    This goes by events and not by states, so that a card which someone has moved stays there.
    """
    match kind:
        case scheduler_pb2.TASK_EVENT_KIND_PLACED:
            return COLUMN_NOW
        case scheduler_pb2.TASK_EVENT_KIND_ARCHIVED:
            return COLUMN_DONE
        case scheduler_pb2.TASK_EVENT_KIND_ENDED if _leaves_nothing_open(task):
            return COLUMN_DONE
        case scheduler_pb2.TASK_EVENT_KIND_UNARCHIVED:
            revived = not _leaves_nothing_open(task)
    return COLUMN_NEXT if revived and task.column == COLUMN_DONE else task.column


def is_deferral(source: Column.ValueType, target: Column.ValueType) -> bool:
    return source in ACTIVE and target in PUT_OFF


def is_chronic(column: Column.ValueType, deferral_count: int, blocked_count: int) -> bool:
    return column != COLUMN_DONE and max(deferral_count, blocked_count) >= CHRONIC_COUNT


def distinct_blockers(texts: Iterable[str]) -> dict[str, str]:
    """Return the first spelling of each blocker, keyed by its case-folded text."""
    distinct: dict[str, str] = {}
    for text in filter(None, map(str.strip, texts)):
        distinct.setdefault(text.casefold(), text)
    return distinct


def _leaves_nothing_open(task: Task) -> bool:
    unmerged = task.changes.review_state in (REVIEW_STATE_UNREVIEWED, REVIEW_STATE_CLOSED)
    went_without = (task.denials or task.assumptions.questions) and not is_merged(task)
    return task.state == TASK_STATE_SUCCEEDED and not (unmerged or went_without)
