"""The order of the queue."""

from datetime import datetime, timedelta

from shiftboss.scheduler.v1 import task_pb2
from shiftboss_scheduler.decide.model import Shape, Waiter

Rank = tuple[timedelta, datetime, int]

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


def rank(shape: Shape, waiter: Waiter, now: datetime) -> Rank:
    """Return a key that sorts the highest-ranked task first. Ties go to the oldest."""
    points = _POINTS[shape.priority] + _POINTS_FOR_A_PAUSE_RUN_OUT * shape.pause_ran_out
    waited = min(max(now - waiter.queue_time, timedelta(0)), _MOST_POINTS_FOR_WAITING * _POINT)
    return -(points * _POINT + waited), waiter.queue_time, waiter.task_id
