"""Erases deleted conversations from disk, and deletes those older than `keep_for`."""

import asyncio
from datetime import timedelta
from functools import partial
from pathlib import Path

from shiftboss_chat.recording.recorder import Recorder
from shiftboss_chat.search.indexing import Indexer
from shiftboss_chat.store import deletion
from shiftboss_common.clock import Clock
from shiftboss_common.db import compaction, upgrade_copies
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import NotFound
from shiftboss_common.loops import Signal, keep_running, shielded
from shiftboss_common.times import to_micros

# Every erasure rewrites the whole index, so expired conversations are erased in batches.
EXPIRY_INTERVAL = timedelta(hours=1)
# Rebuilding a file of this size holds up other writes for about a second.
_MOST_BYTES_REBUILT = 64 << 20


class Eraser:
    def __init__(
        self,
        database: Database,
        recorder: Recorder,
        indexer: Indexer,
        clock: Clock,
        keep_for: timedelta | None,
    ) -> None:
        self._database = database
        self._recorder = recorder
        self._indexer = indexer
        self._clock = clock
        self._keep_for = keep_for
        self._lock = asyncio.Lock()
        self._erasure_requested = Signal()

    async def delete(self, conversation_id: str) -> None:
        async def mark_deleted() -> None:
            now = to_micros(self._clock.now())
            await self._recorder.commit(lambda db: deletion.mark_deleted(db, conversation_id, now))
            self._erasure_requested.fire()  # If the caller cancels, the loop finishes erasing.

        try:
            await shielded(mark_deleted())
        except NotFound:
            # The conversation may just have been deleted with its task. The caller still expects
            # its text to be erased when this call ends.
            await self._erase()
            raise
        await self._erase()

    async def remove_upgrade_copies(self, conversation_id: str) -> None:
        remove = upgrade_copies.remove_containing
        await asyncio.to_thread(remove, self._database.path, "conversations", [conversation_id])

    def wake(self) -> None:
        """Wake the loop to erase conversations that other code has marked as deleted."""
        self._erasure_requested.fire()

    async def run(self) -> None:
        await keep_running("erasing conversations", self._follow)

    async def _follow(self) -> None:
        while True:
            requested = self._erasure_requested.next()
            interval = None
            if self._keep_for is not None:
                await self._expire(self._keep_for)
                interval = min(self._keep_for, EXPIRY_INTERVAL).total_seconds()
            await self._erase()
            await self._clock.wait(requested, interval)

    async def _expire(self, keep_for: timedelta) -> None:
        now = self._clock.now()
        before = to_micros(now - keep_for)
        while await self._database.read(lambda db: deletion.expired_batch(db, before)):
            await self._recorder.commit(lambda db: deletion.expire(db, before, to_micros(now)))

    async def _erase(self) -> None:
        """Erase all conversations marked as deleted, in steps that let other writes through."""
        async with self._lock:
            keys = await self._database.read(deletion.pending_erasures)
            if not keys:
                return
            while await self._database.write(partial(deletion.remove_some_items, keys=keys)):
                await self._indexer.remove_stale()
            await self._indexer.forget_removed_text()
            await _drop_leftovers(self._database.path)
            await self._database.write(partial(deletion.finish, keys=keys))


async def _drop_leftovers(path: Path) -> None:
    """Remove the copies of deleted rows that `secure_delete` does not overwrite.

    They are in the write-ahead log, and in the unused parts of pages that a row has moved from,
    which only VACUUM clears.
    """
    if path.stat().st_size <= _MOST_BYTES_REBUILT:
        await compaction.vacuum(path)
    await compaction.truncate_log(path)
