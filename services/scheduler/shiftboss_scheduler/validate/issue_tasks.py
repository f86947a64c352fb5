"""The rules for a task whose prompt holds an issue, which anyone may have written."""

import contextlib
from collections.abc import Iterator

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_scheduler.decide.model import SHELL

# With the longest issue, the prompt stays below its limit.
_MAX_PROMPT_CHARACTERS = 50_000
_FOR_ONE_TASK = {
    "title": "a title",
    "attached_files": "attached files",
    "branch": "an existing branch",
    "after": "tasks to run after",
    "earliest_start_time": "a start time",
    "latest_start_time": "a latest start",
    "parent_task": "a parent",
    "skip_queue": "a place ahead of the queue",
}


def confined(sent: Task) -> Task:
    """Return a copy of a caller's options, with the sandbox on."""
    if len(sent.prompt) > _MAX_PROMPT_CHARACTERS:
        raise InvalidArgument(
            f"The prompt for an issue is over {_MAX_PROMPT_CHARACTERS:,} characters; put it in a"
            " file and name the file."
        )
    task = Task.FromString(sent.SerializeToString())
    if task.sandbox != SANDBOX_MODE_OFF:
        task.sandbox = SANDBOX_MODE_ON
    check_confined(task)
    return task


def check_confined(task: Task) -> None:
    if task.sandbox != SANDBOX_MODE_ON:
        raise InvalidArgument(
            "The task of an issue is always sandboxed, since others wrote its text; `shiftboss"
            " project allow` lets it reach more.",
            reason="ISSUE_NEEDS_SANDBOX",
        )
    if SHELL in (task.agent, *task.each):
        raise InvalidArgument("An issue is no shell command; choose a coding agent.")
    if task.HasField("continuation"):
        raise InvalidArgument("The task of an issue begins a new conversation; continue none.")


@contextlib.contextmanager
def insisting_on_sandbox() -> Iterator[None]:
    """Keep a refusal for lack of a sandbox from offering to do without one."""
    try:
        yield
    except FailedPrecondition as error:
        if error.reason != "NO_SANDBOX":
            raise
        cause = str(error).partition(" With --no-sandbox")[0]
        message = f"{cause} The task of an issue never runs without one."
        raise FailedPrecondition(message, reason=error.reason) from None


def check_for_source(task: Task) -> None:
    for field, _ in task.ListFields():
        if what := _FOR_ONE_TASK.get(field.name):
            raise InvalidArgument(
                f"A source makes many tasks, so it cannot give them {what}; leave that out."
            )
    if task.checkout == CHECKOUT_IN_PLACE:
        raise InvalidArgument("A source's tasks each need a worktree; leave --in-place out.")
