"""Remembers what a task was refused, until a person has given it new instructions."""

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.flags import EVIDENCE_CHARACTERS, MAX_EVIDENCE
from shiftboss_common.text.plain import one_line


def note(task: Task, what: str) -> None:
    """Add a command, a host or a request's title, already masked. The caller saves the task."""
    line = one_line(what, EVIDENCE_CHARACTERS) or "a request"
    if line not in task.denials and len(task.denials) < MAX_EVIDENCE:
        task.denials.append(line)
