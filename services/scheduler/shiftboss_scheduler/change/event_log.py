"""Writes tasks' state changes to the server's log, without any of the tasks' text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_common.logs import log
from shiftboss_common.text.plain import enum_word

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
        where: dict[str, Any] = {"machine": machine} if machine else {}
        event = f"task {enum_word(TaskEventKind, kind)}"
        log.info(event, task=task, state=enum_word(TaskState, state), **where)
    if len(steps) > _MOST_LINES:
        log.info("more tasks changed", count=len(steps) - _MOST_LINES)
