"""Approves or denies tasks' approval requests by id, and reports the result."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import click

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.approval_pb2 import QuestionAnswer
from shiftboss.scheduler.v1.scheduler_pb2 import (
    ApproveTaskRequest,
    DenyTaskRequest,
    ListTasksRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import attempt
from shiftboss_cli.args.answers import parse_answers
from shiftboss_cli.args.options import TEXT, F, wants_json
from shiftboss_cli.render.approvals import (
    COMMAND,
    HOST,
    PLAN,
    answer_commands,
    asks,
    in_full,
    subject_of,
)
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import describe_status, tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_client import Client
from shiftboss_client.tasks import get_task, list_tasks
from shiftboss_common.contracts.questions import QUESTION
from shiftboss_common.contracts.task_states import UNDER_WAY

_CAN_ASK = (task_pb2.TASK_STATE_NEEDS_INPUT, task_pb2.TASK_STATE_PAUSED)


def request_option(function: F) -> F:
    return click.option(
        "--request",
        type=TEXT,
        metavar="ID",
        help="Answer only if this request, as `show` names it, is the one that is open.",
    )(function)


def asking_tasks(client: Client, project: str = "") -> list[Task]:
    request = ListTasksRequest(states=_CAN_ASK, project=project)
    return list(filter(asks, list_tasks(client, request)))


def answered_since(client: Client, project: str, asking: Sequence[Task]) -> list[Task]:
    """Return the tasks in `asking` whose request for a command or a host is now answered."""
    still_open = {task.pending_approval.id for task in asking_tasks(client, project)}
    return [
        task
        for task in asking
        if task.pending_approval.kind in (COMMAND, HOST)
        and task.pending_approval.id not in still_open
    ]


def show_request(task: Task) -> None:
    remark("\n".join(in_full(task, terminal=sys.stderr.isatty())))


class Answers:
    """Approves and denies requests, and records whether any answer was refused.

    Each answer carries the id of the request that was read, so it cannot apply to a later request.
    """

    def __init__(self, client: Client, *, several: bool) -> None:
        self._client = client
        self._several = several
        self._released: set[str] = set()
        self.refused = False

    def to_each(
        self, ids: Sequence[str], request: str | None, answer: Callable[[Task], None]
    ) -> None:
        """Answer each task's request. Continue after a refusal, and exit with 1 if any occurred."""
        if request is not None and len(ids) != 1:
            raise click.UsageError("--request names one task's request; give that task's id alone.")
        # Read all tasks first, because one answer can let another task reach its next request.
        found = [self._attempt(partial(get_task, self._client, id)) for id in dict.fromkeys(ids)]
        for task in filter(None, found):
            if not asks(task):
                self._refuse(full_stop(f"Task {task.id} asks nothing; it {describe_status(task)}"))
            elif request not in (None, task.pending_approval.id):
                self._refuse(
                    f"That request is not open, and task {task.id} asks something else;"
                    f" look at it with `shiftboss show {task.id}`."
                )
            elif task.pending_approval.id not in self._released:
                if not wants_json():
                    show_request(task)
                answer(task)
        if self.refused:
            sys.exit(1)

    def approve(self, task: Task, *, always: bool = False) -> None:
        approval = task.pending_approval
        if approval.questions:
            self._refuse(
                f"Task {task.id} asks a question, which a yes does not answer. Run"
                f" `{answer_commands(task)['Answer']}`, or deny it."
            )
            return
        asking = asking_tasks(self._client, task.project) if always else []
        request = ApproveTaskRequest(id=task.id, approval_id=approval.id, always=always)
        if not (after := self._attempt(lambda: self._client.scheduler.ApproveTask(request))):
            return
        lines = [f"Approved. {_what_follows(after)}"]
        if always:
            lines.append(f"Its project now allows: {on_one_line(subject_of(approval))}")
            others = [other for other in asking if other.id != task.id]
            if released := answered_since(self._client, task.project, others):
                self._released.update(other.pending_approval.id for other in released)
                lines.append(f"That also answers {tasks_named([t.id for t in released])}.")
        self._print_result(after, "\n".join(lines))

    def answer(self, task: Task, answers: Sequence[QuestionAnswer]) -> None:
        approval = task.pending_approval
        request = ApproveTaskRequest(id=task.id, approval_id=approval.id, answers=answers)
        if after := self._attempt(lambda: self._client.scheduler.ApproveTask(request)):
            self._print_result(after, f"Answered. {_what_follows(after)}")

    def answer_as_typed(self, task: Task, *, texts: Sequence[str]) -> None:
        if questions := task.pending_approval.questions:
            self.answer(task, parse_answers(questions, texts))
        else:
            self._refuse(
                f"Task {task.id} asks for permission, and has no question; leave out --answer to"
                " approve it, or deny it."
            )

    def deny(self, task: Task, *, reason: str = "") -> None:
        approval = task.pending_approval
        request = DenyTaskRequest(id=task.id, approval_id=approval.id, reason=reason)
        if not (after := self._attempt(lambda: self._client.scheduler.DenyTask(request))):
            return
        if approval.kind == PLAN:
            self._print_result(after, f"The plan is dropped, and task {task.id} is cancelled.")
        elif approval.kind == QUESTION:
            self._print_result(after, f"The agent is told to decide. {_what_follows(after)}")
        else:
            self._print_result(after, f"Denied. {_what_follows(after, ' without it')}")

    def _attempt(self, call: Callable[[], Task]) -> Task | None:
        if isinstance(outcome := attempt(self._client, call), Task):
            return outcome
        self._refuse(outcome)
        return None

    def _refuse(self, why: str) -> None:
        remark(f"Error: {why}")
        self.refused = True

    def _print_result(self, task: Task, message: str) -> None:
        if wants_json():
            print_json(task, one_line=self._several)
        else:
            remark(message)


def _what_follows(task: Task, how: str = "") -> str:
    if task.state in UNDER_WAY:
        return f"Task {task.id} goes on{how}."
    again = "is queued again, and " if task.state == task_pb2.TASK_STATE_QUEUED else ""
    return full_stop(f"Task {task.id} {again}{describe_status(task)}")
