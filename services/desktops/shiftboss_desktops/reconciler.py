"""The reconcile loop: lists the providers' desktops, plans and acts, on changes and on a timer."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from shiftboss.desktops.v1.desktops_pb2 import DesktopSettings
from shiftboss_common.clock import Clock
from shiftboss_common.contracts.restored import HOLD_REASON
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, keep_running
from shiftboss_desktops.lifecycle.gate import StartGate
from shiftboss_desktops.lifecycle.operations import Executor
from shiftboss_desktops.lifecycle.plan import Operation, Snapshot, Step, plan, running_count
from shiftboss_desktops.lifecycle.registry import ProviderRegistry
from shiftboss_desktops.records import Record
from shiftboss_desktops.settings import DesktopsSettings
from shiftboss_desktops.store import queries

PASS_SECONDS = 5
_ANSWER_SECONDS = 2


@dataclass(frozen=True)
class Host:
    """The machine that the service runs on."""

    machine: str
    boot_id: str
    settings: DesktopsSettings
    is_held: Callable[[], bool] = bool  # Whether its home was restored, and is not released yet.


class Reconciler:
    """Only a pass starts an operation, and passes never overlap, so `max_running` is respected."""

    def __init__(
        self,
        database: Database,
        registry: ProviderRegistry,
        executor: Executor,
        gate: StartGate | None,
        host: Host,
        clock: Clock,
    ) -> None:
        self._database = database
        self._registry = registry
        self._executor = executor
        self._gate = gate
        self._host = host
        self._clock = clock
        self._in_progress: dict[str, Operation] = {}
        self._woken = Signal()
        self._next_pass_done = asyncio.Event()

    def wake(self) -> None:
        self._woken.fire()

    async def catch_up(self) -> None:
        """Wait for a pass that sees all changes so far, with a timeout in case a provider hangs."""
        done = self._next_pass_done
        self.wake()
        await self._clock.wait(done, _ANSWER_SECONDS)

    async def current_settings(self) -> DesktopSettings:
        settings, in_progress = self._host.settings, dict(self._in_progress)
        records = await self._database.read(queries.all_records)
        listings = await self._registry.listings(
            [settings.provider, *(r.provider for r in records)]
        )
        limit = await self._database.read(
            partial(queries.max_running, default=settings.max_running)
        )
        return DesktopSettings(
            max_running=limit,
            running_count=running_count(records, listings, in_progress),
            provider=settings.provider,
            provider_problem=listings[settings.provider].problem,
        )

    async def run(self) -> None:
        # The task group is outside the retry loop, so that a failed pass cancels no operation.
        async with asyncio.TaskGroup() as operations:
            await keep_running("reconciling desktops", partial(self._run_passes, operations))

    async def _run_passes(self, operations: asyncio.TaskGroup) -> None:
        while True:
            woken, done = self._woken.next(), self._next_pass_done
            self._next_pass_done = asyncio.Event()
            try:
                steps = await self._pass()
            finally:
                done.set()
            for step in steps:
                if step.operation:
                    self._in_progress[step.record.id] = step.operation
                    operations.create_task(self._perform(step.operation, step.record))
            await self._clock.wait(woken, PASS_SECONDS if steps else None)

    async def _pass(self) -> list[Step]:
        in_progress = dict(self._in_progress)
        # This read is queued as a write, so that it follows the write of a caller that woke the
        # reconciler and was cancelled.
        if not (providers := await self._database.write(queries.providers)):
            return []
        listings = await self._registry.listings(providers)
        now = self._clock.now()
        refusal = self._gate.refusal(now) if self._gate else ""
        refusal = HOLD_REASON if self._host.is_held() else refusal

        def work(db: Connection) -> list[Step]:
            # Skip a new desktop whose provider was not listed. Its creation has already triggered
            # the next pass.
            records = {r.id: r for r in queries.all_records(db) if r.provider in listings}
            limit = queries.max_running(db, self._host.settings.max_running)
            snapshot = Snapshot(now, self._host.boot_id, limit, listings, in_progress, refusal)
            steps = plan(list(records.values()), snapshot)
            for step in steps:
                queries.save(db, records[step.record.id], step.record, now)
            return steps

        return await self._database.write(work)

    async def _perform(self, operation: Operation, record: Record) -> None:
        try:
            await self._executor.perform(operation, record)
        except ShiftbossError as error:  # For example, a full disk. The next timed pass retries.
            log.warning("could not record a step", desktop=record.id, cause=str(error))
        else:
            self.wake()
        finally:
            del self._in_progress[record.id]
