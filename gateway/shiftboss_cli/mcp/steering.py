"""The MCP tools that queue and control tasks. The services enforce the token's permissions."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import grpc
from google.protobuf.field_mask_pb2 import FieldMask
from pydantic import Field

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.board_pb2 import Card, EditBlockersRequest, UpdateCardRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.submission import task_of
from shiftboss_cli.args.answers import parse_answers
from shiftboss_cli.mcp import wording
from shiftboss_cli.mcp.naming import TaskName, named_task
from shiftboss_cli.mcp.new_options import NewOptions, request_options
from shiftboss_cli.render.approvals import PLAN, asks
from shiftboss_cli.render.tasks import HOLDING
from shiftboss_client import Client
from shiftboss_client.retries import OutcomeUnknown
from shiftboss_client.tasks import get_task
from shiftboss_common.auth.tokens import unverified_caller
from shiftboss_common.contracts import values
from shiftboss_common.contracts.questions import QUESTION
from shiftboss_common.contracts.task_options import Fields
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY, UNRANKED_WAITS
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, Unavailable
from shiftboss_common.text.units import parse_duration

T = TypeVar("T")
Priority = Literal["urgent", "blocking", "normal", "background"]

_PLACES_COUNTED = 100


class ControlTools:
    def __init__(self, client: Client) -> None:
        self._client = client

    def start_task(
        self,
        prompt: Annotated[
            str, Field(description="All that its agent must know; it sees nothing else of yours.")
        ],
        title: Annotated[str, Field(description="A short name that no other task has.")] = "",
        priority: Priority = "normal",
        after: Annotated[
            tuple[TaskName, ...],
            Field(max_length=100, description="Tasks that must succeed first. It gets their work."),
        ] = (),
        needs: Annotated[
            tuple[str, ...], Field(description="What its machine must have, such as gpu.")
        ] = (),
        agent: Annotated[
            str, Field(description='Such as "codex". With "shell" the prompt is a command line.')
        ] = "",
        model: Annotated[str, Field(description="As its agent names it.")] = "",
        effort: Annotated[str, Field(description='How hard it thinks, such as "high".')] = "",
        base: Annotated[str, Field(description="The git branch that it starts from.")] = "",
        plan_only: Annotated[bool, Field(description="Stop at a plan, for approve_plan.")] = False,
        access: Annotated[
            Literal["ask", "edit", "full"] | None,
            Field(description="What it may do without asking a person. The default is edit."),
        ] = None,
        sandbox: Annotated[
            bool | None,
            Field(description="Whether it runs in a sandbox. An agent below full access does."),
        ] = None,
        directory: Annotated[str, Field(description="Where it works, if not where you do.")] = "",
        column: Annotated[
            Literal["next", "later", "future", "awaiting"] | None,
            Field(description="In any but next, it does not start until update_card moves it."),
        ] = None,
    ) -> str:
        """Queue a task for a coding agent. It starts when a machine has room; do not wait for it.

        In a git repository it works on a branch of its own, which a person reviews.
        """
        fields: Fields = {
            "prompt": prompt,
            "title": title,
            "priority": values.priority(priority),
            "after": [named_task(self._client, other).id for other in after],
            "needs": needs,
            "agent": agent,
            "model": model,
            "effort": effort,
            "base": base,
            "plan_only": plan_only,
            "access": access and values.access(access),
            "sandbox": None if sandbox is None else values.sandbox(sandbox),
            "column": column and values.column(column),
        }
        if directory:
            fields["directory"] = _read("directory", values.directory, directory)
        caller = unverified_caller(self._client.token)
        # The scheduler knows the orchestrator's directory.
        if caller and caller.role == ROLE_ORCHESTRATOR:
            request = pb.CreateTaskRequest(task=Task(**fields))
        else:
            request = pb.CreateTaskRequest(task=task_of(self._client, fields))
        return self._describe(self._client.scheduler.CreateTask(request), "is created")

    def send_message(
        self,
        task: TaskName,
        text: str,
        now: Annotated[bool, Field(description="Do not wait for the end of its turn.")] = False,
        options: NewOptions = None,
    ) -> str:
        """Tell a task's agent something, at the end of its turn.

        A finished task is queued again, in the same conversation. One with a plan plans again.
        """
        before = named_task(self._client, task)
        request = pb.SendMessageRequest(
            id=before.id, text=text, now=now, **request_options(options)
        )
        sent = self._client.scheduler.SendMessage(request)
        if before.state in ENDED:
            return self._describe(sent, "had ended, so it is queued again with the message")
        if before.pending_approval.kind == PLAN:
            return self._describe(sent, "will take the message and plan again")
        if sent.state in UNDER_WAY:
            when = "at once" if now else "at the end of its turn"
            return self._describe(sent, f"gets the message {when}")
        return self._describe(sent, "gets the message once it goes on")

    def retry_task(self, task: TaskName, options: NewOptions = None) -> str:
        """Queue a failed or cancelled task again. Its agent starts afresh, on the work so far."""
        id = named_task(self._client, task).id
        request = pb.RetryTaskRequest(id=id, **request_options(options))
        return self._describe(self._client.scheduler.RetryTask(request), "is retried")

    def approve_plan(
        self,
        task: TaskName,
        plan_id: Annotated[
            str, Field(description="From read_task. With it, no later plan is approved instead.")
        ] = "",
    ) -> str:
        """Let a plan-only task carry out its plan. To get another plan, use send_message."""
        found = named_task(self._client, task)
        if found.pending_approval.kind != PLAN:
            for_a_person = asks(found) and found.pending_approval.kind != QUESTION
            rest = ", which no tool can do" if for_a_person else ""
            raise FailedPrecondition(
                f"Task {found.id} has no plan to approve. It {wording.status_of(found)}{rest}."
            )
        request = pb.ApproveTaskRequest(
            id=found.id, approval_id=plan_id or found.pending_approval.id
        )
        return self._describe(
            self._client.scheduler.ApproveTask(request), "will carry out its plan"
        )

    def answer_questions(
        self,
        task: TaskName,
        questions_id: Annotated[str, Field(description="From read_task.")],
        answers: Annotated[
            list[str],
            Field(
                description='One for each question, in order: a choice\'s number or label, "1,3"'
                ' for several, your own words, or "" to skip.'
            ),
        ],
    ) -> str:
        """Answer the questions of a task's agent. If you would have to guess, ask the person."""
        found = named_task(self._client, task)
        asked = found.pending_approval
        if asked.kind != QUESTION or asked.id != questions_id:
            raise FailedPrecondition(
                f"Task {found.id} has no such questions open. It {wording.status_of(found)}."
            )
        given = parse_answers(asked.questions, answers)
        request = pb.ApproveTaskRequest(id=found.id, approval_id=asked.id, answers=given)
        return self._describe(self._client.scheduler.ApproveTask(request), "has its answers")

    def drop_task(self, task: TaskName) -> str:
        """Cancel a task, and end its processes. Its branch and its conversation are kept."""
        request = pb.CancelTaskRequest(id=named_task(self._client, task).id)
        dropped = self._client.scheduler.CancelTask(request)
        return (
            f"{wording.name_of(dropped)} {wording.status_of(dropped)}."
            " Any task that runs after it waits until it is dropped too."
        )

    def set_priority(self, task: TaskName, priority: Priority) -> str:
        """Rank a task anew. Urgent and blocking tasks start on a busy machine too."""
        request = pb.UpdateTaskRequest(
            task=Task(id=named_task(self._client, task).id, priority=values.priority(priority)),
            update_mask=FieldMask(paths=["priority"]),
        )
        return self._describe(self._client.scheduler.UpdateTask(request), f"is now {priority}")

    def pause_task(
        self,
        task: TaskName,
        reason: str = "",
        duration: Annotated[
            str, Field(description='Such as "30m" or "2h". The default is until resume_task.')
        ] = "",
        now: Annotated[bool, Field(description="Do not let it finish its turn.")] = False,
    ) -> str:
        """Pause a task once its turn has ended, which frees its slot."""
        request = pb.PauseTaskRequest(reason=reason, now=now)
        if duration:
            request.duration.FromTimedelta(_read("duration", parse_duration, duration))
        request.id = named_task(self._client, task).id
        paused = self._client.scheduler.PauseTask(request)
        return f"{wording.name_of(paused)} {wording.status_of(paused)}."

    def resume_task(self, task: TaskName) -> str:
        """Lift a task's pause. It then waits for room like any other."""
        before = named_task(self._client, task)
        resumed = self._client.scheduler.ResumeTask(pb.ResumeTaskRequest(id=before.id))
        held = before.pause.state in HOLDING or before.state in ENDED
        return self._describe(resumed, "is resumed" if held else "was not paused")

    def update_card(
        self,
        task: TaskName,
        column: Literal["now", "next", "later", "future", "awaiting", "done"] | None = None,
        add_blockers: Annotated[
            list[str] | None, Field(description="What stands in its way.")
        ] = None,
        remove_blockers: Annotated[
            list[str] | None, Field(description="Blockers that are resolved, by their text.")
        ] = None,
    ) -> str:
        """Move a task's card on the board, or add or remove blockers.

        A queued task starts only while its card is in now or next, and has no blocker.
        """
        if not (column or add_blockers or remove_blockers):
            raise InvalidArgument("Nothing was done; give a column, blockers, or both.")
        id, board = named_task(self._client, task).id, self._client.board
        edit = EditBlockersRequest(task=id, add=add_blockers, remove=remove_blockers)
        steps: list[Callable[[], Card]] = []
        if add_blockers or remove_blockers:
            steps.append(lambda: board.EditBlockers(edit))
        if column:
            move = UpdateCardRequest(
                card=Card(task=id, column=values.column(column)),
                update_mask=FieldMask(paths=["column"]),
            )
            # What holds the task back comes first, so that it cannot start between the steps.
            steps.insert(
                len(steps) if column in ("now", "next") else 0, lambda: board.UpdateCard(move)
            )
        *_, card = (step() for step in steps)
        try:
            task_text = self._describe(get_task(self._client, id))
        except OutcomeUnknown:  # Only this read failed; the card was changed.
            task_text = f"The card of task {id} is changed."
        return f"{task_text} {wording.describe_card(card)}"

    def move_task(
        self,
        task: TaskName,
        machine: Annotated[str, Field(description="A name from the tool machines.")],
        after_turn: Annotated[bool, Field(description="Let it finish its turn first.")] = False,
    ) -> str:
        """Move a task to another machine, with its work so far."""
        request = pb.MoveTaskRequest(
            id=named_task(self._client, task).id, machine=machine, after_turn=after_turn
        )
        return self._describe(self._client.scheduler.MoveTask(request), f"goes to {machine}")

    def _describe(self, task: Task, change: str = "") -> str:
        now = f"{wording.status_of(task)}.{self._place(task)}"
        return f"{wording.name_of(task)} {f'{change}. It {now}' if change else now}"

    def _place(self, task: Task) -> str:
        if task.state != task_pb2.TASK_STATE_QUEUED or task.wait_code in UNRANKED_WAITS:
            return ""
        request = pb.ListTasksRequest(
            by_rank=True, workspace=task.workspace, page_size=_PLACES_COUNTED
        )
        try:
            listed = self._client.scheduler.ListTasks(request, wait_for_ready=False)
        except (grpc.RpcError, Unavailable):
            return ""  # The change succeeded, and must not be reported as failed.
        front = [other.id for other in listed.tasks]
        if task.id in front:
            return f" It is number {front.index(task.id) + 1} in its workspace's queue."
        is_long = len(front) == _PLACES_COUNTED  # With a shorter queue, the task has just started.
        return f" At least {len(front)} tasks of its workspace are before it." if is_long else ""


def _read(name: str, read: Callable[[str], T], given: str) -> T:
    try:
        return read(given)
    except ValueError as error:
        raise InvalidArgument(f"{name}: {error}.") from None
