"""Removes the copies of deleted rows from a database's files."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

from shiftboss_common.db import damage
from shiftboss_common.errors import Unavailable

_BUSY_SECONDS = 30
_PAUSE_SECONDS = 0.1


async def vacuum(path: Path) -> None:
    """Rebuild the file, blocking writers. Only this clears the unused parts of its pages."""
    await asyncio.to_thread(_execute, path, "VACUUM", _BUSY_SECONDS)


async def truncate_log(path: Path) -> None:
    """Empty the write-ahead log, which holds earlier versions of pages."""
    # A checkpoint blocks writers while it waits for readers, so each attempt is kept short.
    statement = "PRAGMA wal_checkpoint(TRUNCATE)"
    while (await asyncio.to_thread(_execute, path, statement, _PAUSE_SECONDS))[0][0]:
        await asyncio.sleep(_PAUSE_SECONDS)


def _execute(path: Path, statement: str, busy_seconds: float) -> list[tuple[int, ...]]:
    try:
        connection = sqlite3.connect(path, timeout=busy_seconds, isolation_level=None)
        with contextlib.closing(connection):
            return connection.execute(statement).fetchall()
    except sqlite3.Error as error:
        failed = Unavailable(f"{path} could not be rewritten: {error}.")
        raise damage.storage_failure(path, error) or failed from None
