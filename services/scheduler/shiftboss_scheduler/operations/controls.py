"""Actions on tasks, such as cancel and pause, for one task or many at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from shiftboss.scheduler.v1 import pause_pb2
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.pause_pb2 import Actor
from shiftboss.scheduler.v1.scheduler_pb2 import (
    AttachTaskRequest,
    BatchControlTasksRequest,
    BatchControlTasksResponse,
    ControlOutcome,
    PauseTaskRequest,
    RetryTaskRequest,
    SendMessageRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_scheduler.change import archive, attachments, editing, follow_ups, lifecycle, pausing
from shiftboss_scheduler.change.editing import Edit
from shiftboss_scheduler.change.idempotency import Once, once
from shiftboss_scheduler.change.passes import explained
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.edits import Edits
from shiftboss_scheduler.store import tasks

_MAX_IDS = 200
_CANCEL_WAIT_SECONDS = 10
_PAUSE_WAIT_SECONDS = 3
_TEARDOWN_WAIT_SECONDS = 30

Refusal = InvalidArgument | FailedPrecondition


@dataclass(frozen=True)
class Verb:
    # It must refuse a task before changing anything, so that a batch can go on with the next.
    apply: Callable[[Transaction, str], None]
    # Whether the runner has yet to do its part, and how long the response waits for that.
    pending: Callable[[Task], bool] = lambda _task: False
    wait_seconds: float = 0
    revives: bool = False  # The action unarchives the task.


ARCHIVE = Verb(archive.on_request)
UNARCHIVE = Verb(lambda tx, id: lifecycle.unarchive(tx, tasks.get(tx.db, id)), revives=True)


def retry(edits: Mapping[str, Edit | Refusal | None]) -> Verb:
    def apply(tx: Transaction, id: str) -> None:
        lifecycle.check_can_retry(tx, tasks.get(tx.db, id))
        _edit(tx, id, edits[id])
        lifecycle.retry(tx, id)

    return Verb(apply, revives=True)


def _edit(
    tx: Transaction, id: str, edit: Edit | Refusal | None, message: QueuedMessage | None = None
) -> None:
    if isinstance(edit, Refusal):
        raise edit
    if edit:
        editing.apply(tx, id, edit, message)


def cancel(actor: Actor.ValueType) -> Verb:
    return Verb(
        lambda tx, id: lifecycle.cancel(tx, id, actor),
        lambda task: task.state not in ENDED,
        _CANCEL_WAIT_SECONDS,
    )


def pause(request: PauseTaskRequest, actor: Actor.ValueType) -> Verb:
    def about_to_stop(task: Task) -> bool:
        quick = request.now or task.agent == SHELL
        return quick and task.pause.state == pause_pb2.PAUSE_STATE_PAUSING

    return Verb(
        lambda tx, id: pausing.pause(tx, id, pausing.terms_of(request, actor, tx.now)),
        about_to_stop,
        _PAUSE_WAIT_SECONDS,
    )


def resume(actor: Actor.ValueType) -> Verb:
    return Verb(lambda tx, id: pausing.resume(tx, id, actor), revives=True)


class Controls:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def one(self, id: str, verb: Verb) -> Task:
        [task] = await self._carry_out([id], verb, once(lambda tx: verb.apply(tx, id)))
        return task

    async def change(
        self, id: str, work: Callable[[Transaction], None], *, revives: bool = False
    ) -> Task:
        return await self.one(id, Verb(lambda tx, _id: work(tx), revives=revives))

    async def retry(self, request: RetryTaskRequest) -> Task:
        return await self.one(request.id, retry(await self._edits([request.id], request)))

    async def send(self, request: SendMessageRequest, actor: Actor.ValueType) -> Task:
        edit = (await self._edits([request.id], request))[request.id]

        def send(tx: Transaction) -> None:
            follow_ups.send(tx, request, actor, partial(_edit, tx, request.id, edit))

        return await self.change(request.id, send, revives=True)

    async def _edits(
        self, ids: Sequence[str], request: RetryTaskRequest | SendMessageRequest
    ) -> dict[str, Edit | Refusal | None]:
        """Validate the request's options for each task.

        A refusal is returned, for the transaction to raise. A repeat of a call that succeeded must
        succeed too, even if its options cannot apply to the task as it is by then.
        """
        names = masked_fields(request.options, request.update_mask)
        edits, found = Edits(self._dispatcher), dict[str, Edit | Refusal | None].fromkeys(ids)
        for id in found if names else ():
            try:
                found[id] = await edits.validate(id, request.options, names, for_next_run=True)
            except (InvalidArgument, FailedPrecondition) as error:
                found[id] = error
        return found

    async def attach(self, request: AttachTaskRequest) -> Task:
        """Attach to a task.

        This is the only response with a task's variables, which the caller needs to run the agent.
        """
        task = await self.change(request.id, lambda tx: attachments.attach(tx, request))
        if task.env_names or task.has_secrets:
            whole = await self._dispatcher.read(lambda tx: tasks.with_inputs(tx.db, task))
            task.attachment.env.update(whole.env)
            task.attachment.secrets[:] = masker_of(whole).secrets
        return task

    async def many(
        self, request: BatchControlTasksRequest, actor: Actor.ValueType
    ) -> BatchControlTasksResponse:
        edits = await self._edits(request.ids[:_MAX_IDS], request.retry)
        verbs = {
            "cancel": cancel(actor),
            "retry": retry(edits),
            "pause": pause(request.pause, actor),
            "resume": resume(actor),
            "archive": ARCHIVE,
        }
        verb = verbs.get(request.WhichOneof("verb") or "")
        if verb is None or len(request.ids) > _MAX_IDS:
            raise InvalidArgument(
                f"Give at most {_MAX_IDS} ids, and one of cancel, retry, pause, resume and archive."
            )
        refusals: dict[str, str] = {}
        call = Once()

        def apply(tx: Transaction, id: str) -> None:
            verb.apply(tx, id)

        def apply_to_each(tx: Transaction) -> None:
            for id in dict.fromkeys(request.ids):
                try:
                    call.do(tx, partial(apply, id=id), part=id)
                except (FailedPrecondition, PermissionDenied) as error:
                    refusals[id] = str(error)
                except InvalidArgument as error:
                    if not edits[id]:
                        raise
                    refusals[id] = f"Task {id} is not retried. {error}"

        response = BatchControlTasksResponse()
        for task in await self._carry_out(request.ids, verb, apply_to_each):
            for bulky in ("prompt", "last_message", "env_names", "continuation", "check_result"):
                task.ClearField(bulky)
            task.ClearField("blockers")
            if task.HasField("pending_approval"):
                task.pending_approval.command = task.pending_approval.detail = ""
                task.pending_approval.ClearField("questions")
            response.outcomes.append(ControlOutcome(task=task, refusal=refusals.get(task.id, "")))
        return response

    async def _carry_out(
        self, ids: Sequence[str], verb: Verb, work: Callable[[Transaction], None]
    ) -> list[Task]:
        """Make the change, and wait briefly for the runners, so the response shows the result."""

        def describe(tx: Transaction, _result: None = None) -> list[Task]:
            return explained(tx, (tasks.get_stored(tx.db, id) for id in ids))

        def awaited(task: Task) -> bool:
            entry = dispatcher.fleet.machines.get(task.machine)
            return bool(entry and entry.connection and verb.pending(task))

        dispatcher, clock = self._dispatcher, self._dispatcher.clock
        if verb.revives:
            await self._wait_for_teardowns(ids)
        changed = dispatcher.database.changed.next()
        found = await dispatcher.change_then(work, describe)
        deadline = clock.awake_seconds() + verb.wait_seconds
        while any(map(awaited, found)) and (left := deadline - clock.awake_seconds()) > 0:
            await clock.wait(changed, left)
            changed = dispatcher.database.changed.next()
            found = await dispatcher.read(describe)
        return found

    async def _wait_for_teardowns(self, ids: Sequence[str]) -> None:
        """Wait a while for pending teardowns. The action refuses a task that still has one."""

        def pending(tx: Transaction) -> bool:
            return any(lifecycle.is_being_torn_down(tasks.get(tx.db, id)) for id in ids)

        dispatcher, clock = self._dispatcher, self._dispatcher.clock
        deadline = clock.awake_seconds() + _TEARDOWN_WAIT_SECONDS
        while True:
            changed = dispatcher.database.changed.next()
            if not await dispatcher.read(pending) or clock.awake_seconds() >= deadline:
                return
            await clock.wait(changed, deadline - clock.awake_seconds())
