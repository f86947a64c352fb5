"""The order of the queue."""

from datetime import UTC, datetime, timedelta

from shiftboss.scheduler.v1 import task_pb2
from shiftboss_scheduler.decide.model import Shape, Waiter

Rank = tuple[timedelta, datetime, int]

BEFORE_ALL = Waiter(0, datetime.min.replace(tzinfo=UTC))
AFTER_ALL = Waiter(2**63 - 1, datetime.max.replace(tzinfo=UTC))

_POINTS = {
    task_pb2.PRIORITY_URGENT: 400,
    task_pb2.PRIORITY_BLOCKING: 300,
    task_pb2.PRIORITY_NORMAL: 200,
    task_pb2.PRIORITY_BACKGROUND: 100,
}
_MOST_POINTS_FOR_WAITING = 150
_POINTS_FOR_A_PAUSE_RUN_OUT = 150
# Scores are kept as the equivalent waiting time, which is exact, so rounding breaks no tie.
_POINT = timedelta(minutes=2)
_LONGEST_WAIT = _MOST_POINTS_FOR_WAITING * _POINT


def rank(shape: Shape, waiter: Waiter, now: datetime) -> Rank:
    """Return a key that sorts the highest-ranked task first. Ties go to the oldest."""
    waited = min(max(now - waiter.queue_time, timedelta(0)), _LONGEST_WAIT)
    return -(_head_start(shape) + waited), waiter.queue_time, waiter.task_id


def last_within(limit: Rank, shape: Shape, now: datetime) -> Waiter:
    """Return the newest queue time and id with which a task of this shape ranks `limit` or higher.

    Tasks of one shape rank by age, so this divides them into those up to the limit and the rest.
    """
    score, time, id = limit
    waited = -score - _head_start(shape)
    if not timedelta(0) <= waited <= _LONGEST_WAIT:
        return BEFORE_ALL if waited > _LONGEST_WAIT else AFTER_ALL
    # The tasks that were queued at `tied` have the limit's score. So do all older ones at the
    # longest wait, and all newer ones at none.
    tied = now - waited
    if time < tied and waited < _LONGEST_WAIT:
        return Waiter(BEFORE_ALL.task_id, tied)
    if time > tied and waited > timedelta(0):
        return Waiter(AFTER_ALL.task_id, tied)
    return Waiter(id, time)


def _head_start(shape: Shape) -> timedelta:
    return (_POINTS[shape.priority] + _POINTS_FOR_A_PAUSE_RUN_OUT * shape.pause_ran_out) * _POINT
