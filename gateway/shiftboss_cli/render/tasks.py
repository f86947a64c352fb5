"""Formats a task's state, priority, pause and move."""

from collections.abc import Sequence

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.approvals import in_brief
from shiftboss_cli.render.output import clock_time
from shiftboss_cli.render.table import Cell
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.text.plain import enum_word, listing

HOLDING = (pause_pb2.PAUSE_STATE_PAUSING, pause_pb2.PAUSE_STATE_PAUSED)
ACTORS = {
    pause_pb2.ACTOR_PERSON: "a person",
    pause_pb2.ACTOR_ORCHESTRATOR: "the orchestrator",
    pause_pb2.ACTOR_SCHEDULER: "the scheduler",
}
_COLOURS = {
    task_pb2.TASK_STATE_QUEUED: "yellow",
    task_pb2.TASK_STATE_STARTING: "cyan",
    task_pb2.TASK_STATE_RUNNING: "cyan",
    task_pb2.TASK_STATE_NEEDS_INPUT: "bright_yellow",
    task_pb2.TASK_STATE_PAUSED: "magenta",
    task_pb2.TASK_STATE_SUCCEEDED: "green",
    task_pb2.TASK_STATE_FAILED: "red",
}


def state_cell(task: Task) -> Cell:
    if task.orchestrator and task.state == task_pb2.TASK_STATE_SUCCEEDED:
        return Cell("idle", None)
    if task.pause.state in (pause_pb2.PAUSE_STATE_PAUSING, pause_pb2.PAUSE_STATE_RESUMING):
        word = enum_word(pause_pb2.PauseState, task.pause.state)
        return Cell(word, _COLOURS[task_pb2.TASK_STATE_PAUSED])
    return Cell(enum_word(task_pb2.TaskState, task.state), _COLOURS.get(task.state))


def priority_word(task: Task) -> str:
    return enum_word(task_pb2.Priority, task.priority or task_pb2.PRIORITY_NORMAL)


def pause_end(pause: pause_pb2.Pause) -> str:
    return f"until {clock_time(pause.until) if pause.HasField('until') else 'resumed'}"


def describe_pause(pause: pause_pb2.Pause) -> str:
    """Return "by a person until 14:30: lunch"."""
    text = f"by {ACTORS.get(pause.actor, 'someone')} {pause_end(pause)}"
    return f"{text}: {pause.reason}" if pause.reason else text


def describe_move(task: Task) -> str:
    """Return "moving from laptop to mini", or "" if it is not."""
    if not task.HasField("relocation"):
        return ""
    move = task.relocation
    return f"moving from {move.from_machine} to {move.to_machine or 'another machine'}"


def describe_status(task: Task) -> str:
    """Describe a task's status, to follow its name: "waits: ..." or "runs on laptop"."""
    if task.state == task_pb2.TASK_STATE_PAUSED:
        return f"is paused {describe_pause(task.pause)}"
    if task.state == task_pb2.TASK_STATE_NEEDS_INPUT:
        return in_brief(task.pending_approval)
    if task.wait_code == task_pb2.WAIT_CODE_START_TIME:
        return f"waits until {clock_time(task.earliest_start_time)}"
    if task.state == task_pb2.TASK_STATE_QUEUED:
        return f"waits: {task.wait_reason}"
    if task.state in UNDER_WAY:
        return f"runs on {task.machine}"
    return f"has ended ({state_cell(task).text})"


def tasks_named(ids: Sequence[str]) -> str:
    return f"task{'s' * (len(ids) != 1)} {listing(ids)}"
