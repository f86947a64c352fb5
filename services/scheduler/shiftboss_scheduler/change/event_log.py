"""Writes tasks' state changes to the server's log, without any of the tasks' text."""

from collections.abc import Sequence
from typing import NamedTuple

import structlog

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_common.text.plain import enum_word

_log = structlog.get_logger()
# Cancelling a full queue must neither stall the server nor flood the log.
_MOST_LINES = 1000


class Step(NamedTuple):
    kind: TaskEventKind.ValueType
    task: str
    state: TaskState.ValueType
    machine: str


def log_steps(steps: Sequence[Step]) -> None:
    """Log the steps. Call this after the commit, so that nothing rolled back is logged."""
    steps = [step for step in steps if step.kind != scheduler_pb2.TASK_EVENT_KIND_UPDATED]
    for kind, task, state, machine in steps[:_MOST_LINES]:
        where = {"machine": machine} if machine else {}
        event = f"task {enum_word(TaskEventKind, kind)}"
        _log.info(event, task=task, state=enum_word(TaskState, state), **where)
    if len(steps) > _MOST_LINES:
        _log.info("more tasks changed", count=len(steps) - _MOST_LINES)
