"""Tells a new conversation what came before it: the follow-ups, and another agent's work."""

from collections.abc import Sequence
from dataclasses import replace

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.quoting import NOTICE, as_data
from shiftboss_runner.agents.resuming import Opening, quoted

_STEP_CHARACTERS = 2000
_FOLLOW_UPS = (
    "These messages came after the task's prompt, oldest first. They still apply, and some or all"
    " of what they ask may be done:"
)
_OPEN_MESSAGE = "Its last turn, which it did not finish, was about this message:"
_PLAN = "Its plan is approved, and is yours to carry out:"
_FINISH = "Check how things stand, and finish the task without doing again what is done."
_MESSAGE_FIRST = "Read the message below, then finish the task, unless the message changes it."
_MESSAGE_ONLY = "The message below says what to do next."


def from_former_agent(opening: Opening, assignment: Assignment) -> Opening:
    """Adapt a run's first opening to a task that another agent has worked on."""
    task, handover = assignment.task, assignment.handover
    former = handover.former
    remarks = [
        f"Another agent, {former.agent}, worked on this task, and you take over. {former.reason}"
        f" {_where(task)}"
    ]
    if handover.steps:
        steps = (f"- {as_data(step, _STEP_CHARACTERS)}" for step in handover.steps)
        remarks.append("\n".join([f"Its latest steps follow, oldest first. {NOTICE}", *steps]))
    if plan := handover.answer.approval.detail:
        remarks += [_PLAN, quoted(plan)]
    if handover.open_message:
        remarks += [_OPEN_MESSAGE, quoted(handover.open_message)]
    if opening.message:
        remarks.append(_MESSAGE_FIRST if handover.mid_turn else _MESSAGE_ONLY)
    else:
        remarks.append(_FINISH)
    note = (
        f"{task.agent} takes over from {former.agent}, with the prompt and an account of its work."
    )
    return replace(opening, remarks=[*remarks, *opening.remarks], note=note)


def with_follow_ups(opening: Opening, messages: Sequence[str]) -> Opening:
    """Add the earlier messages to an opening that has the prompt, which they may have changed."""
    if not (opening.brief and messages):
        return opening
    return replace(opening, remarks=[_FOLLOW_UPS, *map(quoted, messages), *opening.remarks])


def _where(task: Task) -> str:
    if not (start := task.changes.start_commit):
        return "Its work is in your directory."
    return (
        f"Its work is in your directory, on the task's branch: see `git status`, `git log"
        f" {start[:12]}..` and `git diff {start[:12]}`."
    )
