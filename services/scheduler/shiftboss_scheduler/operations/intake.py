"""Creates, edits and moves tasks, with a preflight check on the runner before the transaction."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchCreateTasksRequest,
    BatchCreateTasksResponse,
    BatchEntry,
    BatchOutcome,
    MoveTaskRequest,
    UpdateTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_defaults import with_defaults
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.etags import check_etag
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_common.text.units import MIB, format_size
from shiftboss_scheduler.change import admission, editing, membership, moves
from shiftboss_scheduler.change.admission import Entry, blamed_on
from shiftboss_scheduler.change.callers import current_actor
from shiftboss_scheduler.change.idempotency import Once, once
from shiftboss_scheduler.change.passes import described, explained
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import wait_until_sent
from shiftboss_scheduler.operations.edits import Edits
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.validate.attempts import expanded
from shiftboss_scheduler.validate.preflight import Preflight
from shiftboss_scheduler.validate.request_keys import scoped_request_id

T = TypeVar("T")

MAX_BATCH = 10_000
# With the defaults copied into each task, a small request could otherwise fill the memory.
_MAX_BATCH_BYTES = 64 * MIB
_MAX_NAME_CHARACTERS = 100
_MAX_REASON_BYTES = 300
# Enough to hide the round trip to the runner, and few enough that its git processes slow no run.
_VALIDATED_AT_ONCE = 16


class Intake:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def create(self, sent: Task, request_id: str) -> Task:
        async def validate() -> list[Entry]:
            preflight = Preflight(self._dispatcher.fleet)
            attempts = expanded(sent, self._dispatcher.fleet.machines)
            return _flattened([[Entry(await preflight.task(one)) for one in attempts]])

        return await self._admit(validate, request_id, lambda tx, ids: described(tx, ids[0]))

    async def move(self, request: MoveTaskRequest) -> Task:
        call, machine, after_turn = Once(), request.machine, request.after_turn

        def move_if_begun(tx: Transaction) -> bool:
            if call.is_done(tx):
                return True
            task = tasks.get(tx.db, request.id)
            moves.check_movable(tx, task, request.machine)
            if begun := moves.has_begun(tx, task):
                call.do(tx, lambda tx: membership.move(tx, task, machine, after_turn=after_turn))
            return begun

        if await self._dispatcher.change(move_if_begun):
            return await self._dispatcher.read(lambda tx: described(tx, request.id))
        pinned = Task(id=request.id, pinned_machine=request.machine)
        return await self.update(UpdateTaskRequest(task=pinned))

    async def create_batch(self, request: BatchCreateTasksRequest) -> BatchCreateTasksResponse:
        return await self._admit(
            lambda: self.validate_batch(request),
            request.request_id,
            _outcomes,
            dry_run=request.validate_only,
        )

    async def update(self, request: UpdateTaskRequest) -> Task:
        try:
            return await self._update(request)
        except (InvalidArgument, FailedPrecondition):
            # On a repeated call, the first attempt's edit may have started the task, which then
            # refuses edits.
            if not await self._dispatcher.read(Once().is_done):
                raise
            return await self._dispatcher.read(lambda tx: described(tx, request.task.id))

    async def _update(self, request: UpdateTaskRequest) -> Task:
        id, names = request.task.id, masked_fields(request.task, request.update_mask)
        validated = await Edits(self._dispatcher).validate(id, request.task, names)

        def edit(tx: Transaction) -> None:
            check_etag(request.task.etag, tasks.get(tx.db, id), f"Task {id}")
            editing.apply(tx, id, validated)

        return await self._dispatcher.change_then(once(edit), lambda tx, _: described(tx, id))

    async def _admit(
        self,
        validate: Callable[[], Awaitable[Sequence[Entry]]],
        given_id: str,
        answer: Callable[[Transaction, list[str]], T],
        *,
        dry_run: bool = False,
    ) -> T:
        request_id = requests.request_id(given_id)
        try:
            entries = await validate()
        except (InvalidArgument, FailedPrecondition):
            # A repeated request gets the first response, even if its directory has gone since.
            ids = await self._dispatcher.read(lambda tx: tasks.ids_for_request(tx.db, request_id))
            if not ids:
                raise
            return await self._dispatcher.read(lambda tx: answer(tx, ids))
        for entry in entries:
            entry.validated.task.creator = current_actor()

        def create_and_answer(tx: Transaction, ids: list[str]) -> tuple[T, list[str]]:
            return answer(tx, ids), ids if tx.repo_jobs_changed else []

        answered, being_sent = await self._dispatcher.change_then(
            lambda tx: admission.create(tx, entries, request_id),
            create_and_answer,
            dry_run=dry_run,
        )
        if dry_run or not being_sent:
            return answered
        await wait_until_sent(self._dispatcher, being_sent)
        return await self._dispatcher.read(lambda tx: answer(tx, being_sent))

    async def admit_for_source(
        self, entries: Sequence[Entry], key: str, record: Callable[[Transaction, list[str]], None]
    ) -> list[str]:
        def admit(tx: Transaction) -> list[str]:
            ids = admission.create(tx, entries, scoped_request_id(key, "source"))
            record(tx, ids)
            return ids

        for entry in entries:
            entry.validated.task.creator = ACTOR_SCHEDULER
        return await self._dispatcher.change(admit)

    async def validate_batch(self, request: BatchCreateTasksRequest) -> list[Entry]:
        if not 0 < len(request.entries) <= MAX_BATCH:
            raise InvalidArgument(f"A batch holds 1 to {MAX_BATCH:,} tasks; split a longer one.")
        if request.defaults.ByteSize() * len(request.entries) > _MAX_BATCH_BYTES:
            raise ResourceExhausted(
                f"With its defaults in each task the batch is over {format_size(_MAX_BATCH_BYTES)};"
                " split it."
            )
        preflight = Preflight(self._dispatcher.fleet)
        names: set[str] = set()

        async def validate(number: int, sent: BatchEntry) -> list[Entry]:
            source = sent.source or (f"Entry {number}" if len(request.entries) > 1 else "")
            with blamed_on(source):
                _check_name(sent.name, names)
                task = with_defaults(sent, request.defaults)
                attempts = expanded(task, self._dispatcher.fleet.machines)
                return [Entry(await preflight.task(one), sent.name, source) for one in attempts]

        entries: list[list[Entry]] = []
        while some := request.entries[len(entries) : len(entries) + _VALIDATED_AT_ONCE]:
            validated = (
                validate(number, sent) for number, sent in enumerate(some, len(entries) + 1)
            )
            # Await them all, so that the error reported is the first in the file.
            for outcome in await asyncio.gather(*validated, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                entries.append(outcome)
        if sum(map(len, entries)) > MAX_BATCH:
            raise InvalidArgument(f"The batch makes over {MAX_BATCH:,} attempts; split it.")
        return _flattened(entries)


def _flattened(groups: Sequence[Sequence[Entry]]) -> list[Entry]:
    """Join the groups of attempts, in which a single task is a group of one."""
    entries: list[Entry] = []
    for group in groups:
        positions = range(len(entries), len(entries) + len(group))
        entries += [replace(one, attempts=positions) for one in group] if group[1:] else group
    return entries


def _check_name(name: str, taken: set[str]) -> None:
    if name.isdigit() or len(name) > _MAX_NAME_CHARACTERS:
        raise InvalidArgument(
            f"name cannot be a number, which would be a task's id, or over {_MAX_NAME_CHARACTERS}"
            " characters; choose another."
        )
    if name in taken:
        raise InvalidArgument(f'Two tasks have the name "{name}"; rename one.')
    if name:
        taken.add(name)


def _outcomes(tx: Transaction, ids: list[str]) -> BatchCreateTasksResponse:
    response, entry = BatchCreateTasksResponse(), -1
    for task in explained(tx, (tasks.get_stored(tx.db, id) for id in ids)):
        entry += task.id not in task.attempts.tasks[1:]
        waits = task.wait_code != task_pb2.WAIT_CODE_UNSPECIFIED
        reason = (task.wait_reason if waits else task.placement_note).encode()[:_MAX_REASON_BYTES]
        response.outcomes.append(
            BatchOutcome(
                id=task.id,
                entry=entry,
                state=task.state,
                machine=task.machine,
                wait_code=task.wait_code,
                reason=reason.decode(errors="ignore"),
            )
        )
    return response
