"""Updates the search index in the background, shortly after each write."""

import asyncio
from functools import partial

from sqlalchemy import Connection

from shiftboss_chat.store import trigrams
from shiftboss_chat.store.commands import folded_commands_of
from shiftboss_chat.store.trigrams import PendingEntry
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import keep_running

# Writes this close together are indexed in one pass, and an unfinished item is indexed once it has
# not changed for this long. Until then, searches scan the items.
REST_SECONDS = 2.0


class Indexer:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        await keep_running("indexing", self._follow)

    async def caught_up(self) -> None:
        """Return once everything that was stored before this call is indexed."""
        await self._sweep(None)

    async def remove_stale(self) -> None:
        async with self._lock:
            await self._remove_stale()

    async def forget_removed_text(self) -> None:
        """Return once the index has no trace of text that was changed or deleted before this."""
        # An FTS5 delete only adds tombstones, which contain the trigrams too. Both disappear when
        # the oldest segment is merged. The lock is held because a new segment would restart that
        # merge.
        async with self._lock:
            await self._remove_stale()
            for index in trigrams.INDEXES:
                while await self._database.write(partial(trigrams.merge, index=index)):
                    pass

    async def _follow(self) -> None:
        unfinished: set[int] = set()
        while True:
            changed = self._database.changed.next()
            unfinished = await self._sweep(unfinished)
            if not unfinished:
                await changed.wait()
            await sleep(self._clock, REST_SECONDS)

    async def _sweep(self, quiet: set[int] | None) -> set[int]:
        """Index the pending items, and return the stamps of the unfinished ones that were skipped.

        An unfinished item is indexed only if its stamp is in `quiet`, which means that it has not
        changed since the last pass. With None, every item is indexed.
        """
        left_out: set[int] = set()
        after = 0
        while True:
            async with self._lock:
                await self._remove_stale()
                waiting = await self._database.read(partial(trigrams.waiting, after=after))
                count = trigrams.batch_size(entry.size for entry in waiting)
                batch = []
                for entry in waiting[:count]:
                    if entry.complete or quiet is None or entry.stamp in quiet:
                        batch.append(entry)
                    else:
                        left_out.add(entry.stamp)
                if batch and await self._add(batch):
                    continue
            if count == len(waiting) < trigrams.BATCH_ITEMS:
                return left_out
            after = waiting[count - 1].item

    async def _add(self, batch: list[PendingEntry]) -> bool:
        def read_commands(db: Connection) -> dict[int, str]:
            return folded_commands_of(db, [entry.item for entry in batch if not entry.slices])

        commands = await self._database.read(read_commands)
        return await self._database.write(lambda db: trigrams.add_slices(db, batch, commands))

    async def _remove_stale(self) -> None:
        while await self._database.read(trigrams.has_stale):
            await self._database.write(trigrams.remove_stale)
