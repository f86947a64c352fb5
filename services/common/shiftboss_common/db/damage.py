"""Checks a database for corruption, without modifying it."""

import contextlib
import enum
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common.db import write_ahead
from shiftboss_common.disks import disk_full, is_full
from shiftboss_common.errors import ShiftbossError, Unavailable
from shiftboss_common.text.plain import one_line

DAMAGED = "DATABASE_DAMAGED"
NOTE_SUFFIX = "-note"
# A file up to this size is checked in full at every start and stop, which takes a tenth of a
# second.
_SMALL_BYTES = 32 << 20
_MARKER_BYTES = 64
_OPEN, _SUSPECT = "open", "suspect"


class Depth(enum.Enum):
    MINIMAL = "SELECT 'ok'"
    PAGES = "PRAGMA quick_check(1)"
    INDEXES = "PRAGMA integrity_check(1)"


class StateMarker:
    """A marker file beside a database, which records that it exists and how it was last left.

    The state is "open", "suspect", or "closed" with the database's size and modification time.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = Path(f"{database}{NOTE_SUFFIX}")

    def read(self) -> str:
        try:
            return self._path.read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the exclusive lock under which a process checks and migrates the database."""
        with os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def required_depth(self) -> Depth:
        """Return how thoroughly to check the database before opening it.

        A small file is always read in full. A large one is read in full unless it is marked open,
        or is marked closed and has not changed since.
        """
        try:
            trusted = self.read() in (_OPEN, self._closed())
            return Depth.MINIMAL if trusted and not is_small(self._database) else Depth.PAGES
        except FileNotFoundError:
            return Depth.MINIMAL

    def mark_open(self) -> None:
        self._write(_OPEN)

    def mark_suspect(self) -> None:
        self._write(_SUSPECT)

    def mark_closed(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._write(self._closed())

    def _closed(self) -> str:
        status = self._database.stat()
        return f"closed {status.st_size} {status.st_mtime_ns}"

    def _write(self, state: str) -> None:
        # Overwrite in place: the lock is held on this file, and a full disk must not leave it
        # empty.
        with contextlib.suppress(OSError), self._path.open("r+b", buffering=0) as file:
            file.write(f"{state:{_MARKER_BYTES - 1}}\n".encode())


def is_small(path: Path) -> bool:
    return path.stat().st_size <= _SMALL_BYTES


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Open a read-only connection, which never checkpoints the write-ahead log when it closes."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30, check_same_thread=False)


def examine(path: Path, depth: Depth) -> str | None:
    """Check a database, and return its schema's revision, or None if it is new.

    This process must have no connection open to the database.
    """
    existed = bool(StateMarker(path).read()) or _size(Path(f"{path}-wal")) > 0
    if not _size(path):
        if existed:
            raise damaged(path, "it is empty" if path.exists() else "it is missing")
        return None
    if write_ahead.is_broken(path):
        raise damaged(path, f"{path.name}-wal, which holds its latest changes, is broken")
    # 512 bytes is the smallest page size. SQLite would pad a truncated last page with zeros.
    if _size(path) % 512:
        raise damaged(path, "it ends in the middle of a page")
    with explaining(path), contextlib.closing(connect_read_only(path)) as db:
        revision = revision_in(db, path)
        check(db, path, depth)
    if revision is None and StateMarker(path).read():
        raise damaged(path, "it has no tables")
    return revision


def revision_in(db: sqlite3.Connection, path: Path) -> str | None:
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if not tables:
        return None
    query = "SELECT version_num FROM alembic_version"
    if "alembic_version" not in tables or not (row := db.execute(query).fetchone()):
        raise damaged(path, "it is another program's database")
    return str(row[0])


def check(db: sqlite3.Connection, path: Path, depth: Depth) -> None:
    (result,) = db.execute(depth.value).fetchone()
    if result != "ok":
        raise damaged(path, one_line(result.removeprefix("*** in database main ***"), 100))


def damaged(path: Path, cause: object) -> Unavailable:
    return Unavailable(
        f"{path} is damaged ({cause}) and was left untouched; restore it from a backup, or with"
        f" Shiftboss down move every {path.name}* file away to start afresh.",
        reason=DAMAGED,
    )


def is_damage(error: BaseException | None) -> bool:
    return _name_of(error).startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def storage_failure(path: Path, error: BaseException | None) -> ShiftbossError | None:
    """Translate an SQLite error for users if the file or its disk caused it. Else return None."""
    name, disk_errors = _name_of(error), ("SQLITE_IOERR", "SQLITE_CANTOPEN")
    if is_damage(error):
        return damaged(path, error)
    if name == "SQLITE_FULL" or (name.startswith(disk_errors) and is_full(path.parent)):
        return disk_full(path)
    if name.startswith((*disk_errors, "SQLITE_READONLY", "SQLITE_BUSY")):
        return Unavailable(
            f"Cannot use {path} ({error}); check the file and its disk.", reason="STORAGE_FAILED"
        )
    return None


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Translate the errors of a simple read: any that the disk did not cause means corruption."""
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise storage_failure(path, error) or damaged(path, one_line(str(error), 100)) from None


def _name_of(error: BaseException | None) -> str:
    return getattr(error, "sqlite_errorname", None) or ""


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
