"""One service's SQLite file, used from the event loop without ever blocking it."""

import asyncio
import contextlib
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from shiftboss_common.db import damage
from shiftboss_common.db.schema import DEFAULT_PAGE_BYTES, migrate
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, in_background

T = TypeVar("T")
Work = Callable[[Connection], T]
_Outcome = tuple[Any, BaseException | None]

_READERS = 3
_MAX_BATCH = 256
_CACHE_SECONDS = 5.0


class _File:
    """The state shared by every `Database` of one file in this process. Each method blocks."""

    def __init__(self, path: Path) -> None:
        self.damage = ""  # The cause of any corruption found. Once set, writes are refused.
        self._path = path
        self._marker = damage.StateMarker(path)
        self._lock = threading.Lock()
        self._users = 0
        # SQLite checkpoints the log when the last connection closes, unless that connection is
        # read-only. Closing this read-only one last therefore leaves a damaged file untouched.
        self._read_only: sqlite3.Connection | None = None

    def open(self, migrations: Path, page_bytes: int) -> None:
        with self._lock:
            if not self._users:
                migrate(self._path, migrations, page_bytes)
                with damage.explaining(self._path):
                    self._read_only = damage.connect_read_only(self._path)
                    self._read_only.execute("PRAGMA schema_version").fetchall()
                self.damage = ""
            self._users += 1

    def record_damage(self, cause: object) -> None:
        if not self.damage:
            self.damage = str(cause)
            self._marker.mark_suspect()
            log.error("a database is damaged", path=str(self._path), cause=self.damage)

    def close(self, connections: Sequence[Connection]) -> None:
        with self._lock:
            self._users -= 1
            is_last = not self._users
            if is_last and self._read_only and self._is_intact():
                self._read_only.close()
            for connection in connections:
                connection.close()
            if is_last and self._read_only:
                self._read_only.close()
                if not self.damage:
                    self._marker.mark_closed()

    def _is_intact(self) -> bool:
        """Return whether no corruption is known, after checking the file if it is small.

        The check uses a new connection, since the open ones would answer from their page caches.
        """
        try:
            if not self.damage and damage.is_small(self._path):
                with (
                    damage.explaining(self._path),
                    contextlib.closing(damage.connect_read_only(self._path)) as db,
                ):
                    damage.check(db, self._path, damage.Depth.PAGES)
        except (ShiftbossError, OSError) as error:
            self.record_damage(error)
        return not self.damage


_files = weakref.WeakValueDictionary[Path, _File]()


@dataclass
class _Session:
    """One thread's connection."""

    connection: Connection
    raw: sqlite3.Connection
    in_use: threading.Lock = field(default_factory=threading.Lock)

    def release_cache(self) -> None:
        """Free the cached pages, unless the connection is in use. Any thread may call this."""
        if self.in_use.acquire(blocking=False):
            try:
                self.raw.execute("PRAGMA shrink_memory")
            finally:
                self.in_use.release()


class Database:
    """Runs functions that take a connection: reads concurrently, and writes one at a time."""

    def __init__(self, path: Path, pragmas: Sequence[str] = ()) -> None:
        self.path = path
        self._file = _files.setdefault(path, _File(path))
        # Fires after each commit that changed something, so a woken watcher finds the change.
        self.changed = Signal()
        self._pragmas = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", *pragmas)
        # Transactions are begun explicitly below. The driver's implicit ones would break
        # savepoints.
        self._engine = create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(path, timeout=30, check_same_thread=False),
            isolation_level="AUTOCOMMIT",
            poolclass=NullPool,
            hide_parameters=True,  # They hold prompts and secrets, and errors reach the log.
        )
        self._local = threading.local()
        self._sessions: list[_Session] = []
        self._was_used = False
        self._writer = ThreadPoolExecutor(1, f"{path.stem}-write")
        self._readers = ThreadPoolExecutor(_READERS, f"{path.stem}-read")
        self._waiting: asyncio.Queue[tuple[Work[Any], asyncio.Future[Any]]] = asyncio.Queue()

    async def read(self, work: Work[T]) -> T:
        """Run `work` on one consistent snapshot."""
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._read, work)

    async def write(self, work: Work[T]) -> T:
        """Run `work` atomically, and return once its changes are on disk.

        Writes that are queued together share a commit. Cancelling the caller does not cancel its
        write.
        """
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((work, done))
        return await done

    async def _commit_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            batch = [await self._waiting.get()]
            while not self._waiting.empty() and len(batch) < _MAX_BATCH:
                batch.append(self._waiting.get_nowait())
            works = [work for work, _ in batch]
            outcomes, changed = await loop.run_in_executor(self._writer, self._write, works)
            for (_, done), (result, error) in zip(batch, outcomes, strict=True):
                if done.cancelled():
                    continue
                if error:
                    done.set_exception(error)
                else:
                    done.set_result(result)
            if changed:
                self.changed.fire()

    async def _release_caches(self) -> None:
        """Empty the page caches after use.

        Each connection keeps up to 2 MB of what it last read, so together they would grow with the
        file. The operating system caches the same pages, which makes reading them again cheap.
        """
        while True:
            await asyncio.sleep(_CACHE_SECONDS)
            if self._was_used:
                self._was_used = False
                await asyncio.get_running_loop().run_in_executor(self._writer, self._release)

    def _release(self) -> None:
        for session in self._sessions:
            session.release_cache()

    def _prepare(self) -> None:
        """Open the writer's connection, which is needed to checkpoint the log on close."""
        with damage.explaining(self.path):
            self._connect()

    def _read(self, work: Work[T]) -> T:
        try:
            with self._using() as (connection, raw):
                raw.execute("BEGIN")
                try:
                    return work(connection)
                finally:
                    raw.rollback()
        except (sqlite3.Error, DBAPIError) as error:
            raise self._translated(error) from error

    def _write(self, works: list[Work[Any]]) -> tuple[list[_Outcome], bool]:
        try:
            self._refuse_if_damaged()
            with self._using() as (connection, raw):
                before = raw.total_changes
                raw.execute("BEGIN IMMEDIATE")
                try:
                    outcomes = [self._attempt(work, connection, raw) for work in works]
                    self._refuse_if_damaged()
                    raw.execute("COMMIT")
                finally:
                    raw.rollback()
        except Exception as error:
            return [(None, self._translated(error))] * len(works), False
        return outcomes, raw.total_changes != before

    def _attempt(
        self, work: Work[Any], connection: Connection, raw: sqlite3.Connection
    ) -> _Outcome:
        raw.execute("SAVEPOINT work")
        try:
            outcome: _Outcome = work(connection), None
        except Exception as error:
            if not raw.in_transaction:  # SQLite rolled back the whole batch, as on a full disk.
                raise
            raw.execute("ROLLBACK TO work")
            outcome = None, self._translated(error)
        raw.execute("RELEASE work")
        return outcome

    @contextlib.contextmanager
    def _using(self) -> Iterator[tuple[Connection, sqlite3.Connection]]:
        session = self._connect()
        try:
            with session.in_use:
                yield session.connection, session.raw
        finally:
            self._was_used = True

    def _connect(self) -> _Session:
        if not hasattr(self._local, "session"):
            connection = self._engine.connect()
            raw = cast(sqlite3.Connection, connection.connection.driver_connection)
            try:
                for pragma in self._pragmas:
                    raw.execute(f"PRAGMA {pragma}")
            except sqlite3.Error:
                connection.close()
                raise
            self._local.session = _Session(connection, raw)
            self._sessions.append(self._local.session)
        return cast(_Session, self._local.session)

    def _translated(self, error: Exception) -> Exception:
        cause = error.orig if isinstance(error, DBAPIError) else error
        if damage.is_damage(cause):
            self._file.record_damage(cause)
        return damage.storage_failure(self.path, cause) or error

    def _refuse_if_damaged(self) -> None:
        if self._file.damage:
            raise damage.damaged(self.path, self._file.damage)

    def _close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._file.close([session.connection for session in self._sessions])


@contextlib.asynccontextmanager
async def open_database(
    path: Path, migrations: Path, pragmas: Sequence[str] = (), page_bytes: int = DEFAULT_PAGE_BYTES
) -> AsyncIterator[Database]:
    """Check the file, bring it up to date with the migrations in a folder, and open it."""
    database = Database(path, pragmas)
    await asyncio.to_thread(database._file.open, migrations, page_bytes)
    try:
        await asyncio.get_running_loop().run_in_executor(database._writer, database._prepare)
        async with in_background(database._commit_batches, database._release_caches):
            yield database
    finally:
        await asyncio.to_thread(database._close)
