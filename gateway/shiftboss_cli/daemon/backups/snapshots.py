"""Takes a snapshot of all of a home's databases at one instant, together with the spool.

If they were copied at different times, chat could know a task that the scheduler does not, or the
scheduler could have a task's end while chat lacks its output. The spool is hard-linked before that
instant, since a run's folder is deleted once it is delivered, and again afterwards, to add new
folders and files.
"""

import contextlib
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from shiftboss_cli.daemon.backups import contents
from shiftboss_common.db import damage
from shiftboss_common.db.schema import copy_database
from shiftboss_common.errors import Unavailable
from shiftboss_common.home import Home

_TIMEOUT_SECONDS = 30


def databases_of(home: Home) -> list[Path]:
    """Return the paths of the home's databases, including any that should exist but are missing."""
    noted = home.path.glob(f"*.db{damage.NOTE_SUFFIX}")
    expected = (Path(str(note).removesuffix(damage.NOTE_SUFFIX)) for note in noted)
    return sorted({*home.path.glob("*.db"), *expected})


def take(home: Home, copies: Path, spool: Path) -> None:
    """Put a verified copy of each database into `copies`, and the spool into `spool`."""
    paths = [path for path in databases_of(home) if damage.examine(path, damage.Depth.MINIMAL)]
    with contextlib.ExitStack() as stack:

        def connect_to_each() -> dict[Path, sqlite3.Connection]:
            return {
                p: stack.enter_context(contextlib.closing(damage.connect_read_only(p)))
                for p in paths
            }

        readers, watchers = connect_to_each(), connect_to_each()
        _link_spool(home, spool)
        _begin_together(readers, watchers)
        _link_spool(home, spool)
        for path, reader in readers.items():
            _copy(path, reader, copies / path.name)
            reader.close()  # An open reader keeps the write-ahead log from being truncated.
    for path in paths:
        # Use a writable connection, which removes the write-ahead log when it closes.
        with damage.explaining(path), contextlib.closing(sqlite3.connect(copies / path.name)) as db:
            damage.check(db, path, damage.Depth.INDEXES)


def _begin_together(
    readers: Mapping[Path, sqlite3.Connection], watchers: Mapping[Path, sqlite3.Connection]
) -> None:
    """Start a read transaction on every database at the same logical instant.

    This retries until no commit happened while they were being started, so it blocks no writer.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        for reader in readers.values():
            reader.rollback()
            reader.execute("BEGIN")
        before = _versions(watchers)
        _versions(readers)
        if _versions(watchers) == before:
            return
    raise Unavailable(
        "The databases never stood still for an instant; try again, or after `shiftboss down`."
    )


def _versions(connections: Mapping[Path, sqlite3.Connection]) -> list[object]:
    versions: list[object] = []
    for path, connection in connections.items():
        with damage.explaining(path):
            versions += connection.execute("PRAGMA data_version").fetchall()
    return versions


def _copy(path: Path, reader: sqlite3.Connection, copy: Path) -> None:
    try:
        copy_database(reader, copy)
    except sqlite3.Error as error:
        at_fault = copy.parent.parent if error.sqlite_errorname == "SQLITE_FULL" else path
        raise damage.storage_failure(at_fault, error) or damage.damaged(path, error) from None


def _link_spool(home: Home, into: Path) -> None:
    """Hard-link the spool's files. A link survives deletion, and includes later appends."""

    def link(name: PurePosixPath, path: Path, status: os.stat_result) -> None:
        target = into / name.relative_to(contents.SPOOL)
        if stat.S_ISDIR(status.st_mode):
            target.mkdir(mode=0o700, exist_ok=True)
        elif stat.S_ISREG(status.st_mode):
            draft.unlink(missing_ok=True)
            try:
                os.link(path, draft)
            except OSError:  # Another file system, or one without hard links.
                shutil.copy2(path, draft)
            draft.replace(target)

    draft = into / ".draft"
    if (spool := home.path / contents.SPOOL).is_dir():
        contents.Walk(link).folder(spool, PurePosixPath(contents.SPOOL))
        draft.unlink(missing_ok=True)
