"""Runs searches on connections of their own, which memory-map the database."""

import asyncio
import sqlite3
from pathlib import Path

from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest, SearchItemsResponse
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.finder import search
from shiftboss_chat.search.rarity import Samples
from shiftboss_chat.store.trigrams import raw
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database, open_database
from shiftboss_common.loops import keep_running

_MAX_SEARCHES = 2
# A pattern that takes longer than this begins again apart, where it delays no other call.
QUICK_SECONDS = 0.2
SLOW_SECONDS = 10.0
# A map makes reading candidates twice as fast. Its pages count as the server's memory, so it is
# dropped after a rest. SQLite itself drops it after a write.
_MAP = f"mmap_size = {2 << 30}"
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
        self._used: set[sqlite3.Connection] = set()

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
        await keep_running("mapping the database for searches", self._map)

    async def _search(
        self, database: Database, request: SearchItemsRequest, seconds: float
    ) -> SearchItemsResponse:
        deadline = Deadline(seconds)
        is_mapped = database is self._database and database is not self._plain

        def work(db: Connection) -> SearchItemsResponse:
            if is_mapped:
                self._used.add(raw(db))
            return search(db, request, self._samples, deadline)

        try:
            return await database.read(work)
        finally:
            deadline.expire()  # A cancel does not reach the thread.

    async def _map(self) -> None:
        await self._searched.wait()  # A server that is never searched opens nothing.
        async with open_database(self._plain.path, self._migrations, (_MAP,)) as self._database:
            try:
                while True:
                    await self._searched.wait()
                    self._searched.clear()
                    if not await self._clock.wait(self._searched, _MAPPED_SECONDS):
                        await self._database.read(self._unmap)
            finally:
                self._database = self._plain
                self._used.clear()

    def _unmap(self, _: Connection) -> None:
        """Drop each connection's map, which its next read makes again. One in use ignores this."""
        while self._used:
            sql = self._used.pop()
            for pragma in ("mmap_size = 0", _MAP):
                sql.execute(f"PRAGMA {pragma}").fetchall()
