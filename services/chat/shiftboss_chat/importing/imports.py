"""Commits importers' batches one at a time, and stores the import settings."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from functools import partial

from sqlalchemy import Connection

from shiftboss.chat.v1.imports_pb2 import ImportSettings
from shiftboss.internal.chat.v1.history_pb2 import Effect, Receipt, Source
from shiftboss_chat.importing import receipts, store
from shiftboss_chat.importing.plans import Plan
from shiftboss_chat.importing.worker_process import WorkerProcess
from shiftboss_chat.recording.recorder import Recorder
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Signal, shielded
from shiftboss_common.rpc.idempotency import current_idempotency_key

WORKER_IDLE_SECONDS = 5


class Imports:
    def __init__(self, database: Database, recorder: Recorder, clock: Clock) -> None:
        self._database = database
        self._recorder = recorder
        self._clock = clock
        self._worker = WorkerProcess(database.path)
        # Held from planning until the commit, so that a plan sees every batch before it.
        self._lock = asyncio.Lock()
        self._busy = Signal()
        self._settings_changed = Signal()

    async def run(self) -> None:
        """End the worker whenever it has been idle for a while."""
        while True:
            busy = self._busy.next()
            timeout = WORKER_IDLE_SECONDS if self._worker.running else None
            if not await self._clock.wait(busy, timeout):
                async with self._lock:
                    if not busy.is_set():
                        await self._worker.stop()

    async def aclose(self) -> None:
        async with self._lock:
            await self._worker.stop()

    async def sources(self, machine: str, paths: Sequence[bytes]) -> list[Source]:
        return await self._database.read(lambda db: store.sources_at(db, machine, paths))

    async def commit(self, machine: str, pieces: deque[bytes]) -> Receipt:
        # The key includes the size, so that a truncated upload is not mistaken for the whole batch.
        key = current_idempotency_key() and f"{current_idempotency_key()} {sum(map(len, pieces))}"
        # If the caller cancels, the lock must stay held until the write has finished.
        return await shielded(self._commit(machine, pieces, key))

    async def settings(self) -> ImportSettings:
        return await self._database.read(store.settings)

    async def set_settings(self, settings: ImportSettings) -> None:
        async def write_and_notify() -> None:
            await self._database.write(partial(store.set_settings, given=settings))
            self._settings_changed.fire()

        await shielded(write_and_notify())

    async def watch_settings(self) -> AsyncIterator[ImportSettings]:
        sent = None
        while True:
            changed = self._settings_changed.next()
            if (settings := await self.settings()) != sent:
                yield (sent := settings)
            await changed.wait()

    async def _commit(self, machine: str, pieces: deque[bytes], key: str) -> Receipt:
        async with self._lock:
            if key and (first := await self._database.read(partial(receipts.find, key=key))):
                return first
            try:
                plan = await self._worker.plan(machine, pieces)
                return Receipt(overtaken=True) if plan.overtaken else await self._store(plan, key)
            finally:
                self._busy.fire()

    async def _store(self, plan: Plan, key: str) -> Receipt:
        receipt = Receipt(overtaken=True)

        def work(db: Connection) -> set[str]:
            nonlocal receipt
            if store.apply(db, plan):
                receipt = _receipt_for(plan)
                if key:
                    receipts.add(db, key, receipt)
            return {each.id for each in plan.conversations if each.changed}

        await self._recorder.commit(work)
        return receipt


def _receipt_for(plan: Plan) -> Receipt:
    return Receipt(
        effects=(
            Effect(
                conversation_id=each.id,
                former_revision=each.basis[1] if each.basis else 0,
                added=len(each.items) - len(each.replaced_revisions),
                replaced_revisions=each.replaced_revisions,
            )
            for each in plan.conversations
            if each.changed
        )
    )
