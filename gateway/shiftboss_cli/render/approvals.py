"""Formats an agent's approval request."""

import shlex
import shutil

from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.questions import question_rows
from shiftboss_cli.render.verbatim import on_one_line, quoted
from shiftboss_common.contracts.questions import FORM, QUESTION

COMMAND, PLAN = approval_pb2.APPROVAL_KIND_COMMAND, approval_pb2.APPROVAL_KIND_PLAN
HOST = approval_pb2.APPROVAL_KIND_HOST
_ACTIONS = {
    COMMAND: "to run",
    HOST: "to connect to",
    approval_pb2.APPROVAL_KIND_EDIT: "to change files",
    PLAN: "to go on with its plan",
    QUESTION: "for an answer",
    FORM: "you to fill in a tool's form",
}


def asks(task: Task) -> bool:
    return task.HasField("pending_approval")


def can_always_allow(approval: Approval) -> bool:
    """Return whether `--always` applies to the request."""
    if approval.kind == HOST:
        return True
    command = approval.command.strip()
    whole = approval.kind == COMMAND and bool(command) and not approval.truncated
    return whole and not command.endswith(" *")


def subject_of(approval: Approval) -> str:
    """Return what is asked for. The title comes last, since an agent can choose any."""
    return approval.command or approval.host or approval.title


def in_brief(approval: Approval) -> str:
    """Return "asks to run: npm test"."""
    what = "" if approval.kind == PLAN else on_one_line(subject_of(approval))
    return f"asks {_action_of(approval)}{': ' if what else ''}{what}"


def in_full(task: Task, *, terminal: bool) -> list[str]:
    approval = task.pending_approval
    if approval.questions:
        heading = f"Task {task.id} asks {_action_of(approval)}:"
        return [heading, *question_rows(approval, wrap=terminal)]
    subject = "" if approval.kind == PLAN else subject_of(approval)
    rows = quoted(subject, wrap=terminal) if subject else []
    if approval.detail:
        rows += ["In detail:"] * bool(rows) + quoted(approval.detail, wrap=terminal)
    warnings = []
    if terminal and len(rows) > shutil.get_terminal_size().lines - 4:
        warnings.append(f"That is {len(rows):,} rows; scroll up to read it from its start.")
    if not approval.command.isascii():
        warnings.append("The command has characters outside ASCII, which can look like others.")
    if approval.truncated:
        warnings.append(f"This is only its start; `shiftboss logs {task.id}` has more.")
    return [f"Task {task.id} asks {_action_of(approval)}:", *rows, *warnings]


def answer_commands(task: Task) -> dict[str, str]:
    """Return the command line for each answer, by its label."""
    approval = task.pending_approval
    target = f"{task.id} --request {shlex.quote(approval.id)}"
    if approval.questions:
        answers = ' --answer "..."' * len(approval.questions)
        return {
            "Answer": f"shiftboss approve {target}{answers}",
            "Decline": f"shiftboss deny {target}",
        }
    return {
        "Yes": f"shiftboss approve {target}",
        "Always": f"shiftboss approve {target} --always" if can_always_allow(approval) else "",
        "No": f"shiftboss deny {target}",
        "Another plan": f'shiftboss send {task.id} "..."' if approval.kind == PLAN else "",
    }


class ApprovalReporter:
    """Prints each approval request once, for a user who is waiting for a task."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def notice(self, task: Task) -> None:
        if asks(task) and task.pending_approval.id not in self._told:
            self._told.add(task.pending_approval.id)
            remark(
                f"Task {task.id} needs input, and {in_brief(task.pending_approval)}\n"
                f"`shiftboss show {task.id}` has the request, and `approve` or `deny` answers it."
            )


def _action_of(approval: Approval) -> str:
    return _ACTIONS.get(approval.kind, "to use a tool")
