"""Tells without opening a file whether it may have changed."""

import contextlib
import os
from pathlib import Path


def file_signature(path: Path) -> str:
    """Return a file's size and times as a string, with those of its write-ahead log, if any.

    An SQLite database changes in its write-ahead log first.
    """
    status = path.stat()
    # Copying over a file can preserve its size and mtime, but not its ctime.
    signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with contextlib.suppress(OSError):
        log = os.stat(f"{path}-wal")  # noqa: PTH116 - It runs for every file, and is quicker.
        signature += f" {log.st_size} {log.st_mtime_ns}"
    return signature
