"""Runs searches, and memory-maps the database for as long as searches keep arriving."""

import asyncio
from pathlib import Path

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest, SearchItemsResponse
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.finder import search
from shiftboss_chat.search.rarity import Samples
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database, open_database
from shiftboss_common.loops import keep_running

# Fewer than the database has readers, so that long searches never hold up a timeline.
_MAX_SEARCHES = 2
# A pattern that takes longer than this begins again apart, where it delays no other call.
QUICK_SECONDS = 0.2
SLOW_SECONDS = 10.0
# A map makes reading candidates nearly twice as fast, but its pages count as the server's memory.
_MAPPED = (f"mmap_size = {2 << 30}",)
_MAPPED_SECONDS = 3.0


class Searcher:
    def __init__(self, database: Database, migrations: Path, clock: Clock) -> None:
        self._plain = self._database = database
        self._migrations = migrations
        self._clock = clock
        self._slots = asyncio.Semaphore(_MAX_SEARCHES)
        self._slow_slots = asyncio.Semaphore(_MAX_SEARCHES)
        self._searched = asyncio.Event()
        self._samples = Samples()

    async def search(self, request: SearchItemsRequest) -> SearchItemsResponse:
        async with self._slots:
            found = await self._search(self._database, request, QUICK_SECONDS)
        self._searched.set()
        if not found.stopped_early:
            return found
        # Another `Database` has threads and connections of its own.
        async with self._slow_slots, open_database(self._plain.path, self._migrations) as apart:
            return await self._search(apart, request, SLOW_SECONDS)

    async def run(self) -> None:
        await keep_running("mapping the database for searches", self._map_while_busy)

    async def _search(
        self, database: Database, request: SearchItemsRequest, seconds: float
    ) -> SearchItemsResponse:
        deadline = Deadline(seconds)
        try:
            return await database.read(lambda db: search(db, request, self._samples, deadline))
        finally:
            deadline.expire()  # A cancel does not reach the thread.

    async def _map_while_busy(self) -> None:
        await self._searched.wait()
        self._searched.clear()
        # A write also ends the mapping. Otherwise searches during an import would map everything
        # that the import adds.
        written = self._plain.changed.next()
        async with open_database(self._plain.path, self._migrations, _MAPPED) as self._database:
            try:
                while await self._clock.wait(self._searched, _MAPPED_SECONDS):
                    if written.is_set():
                        return
                    self._searched.clear()
            finally:
                self._database = self._plain
