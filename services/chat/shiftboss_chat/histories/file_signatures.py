"""Tells without opening a file whether it may have changed."""

import contextlib
import os
from pathlib import Path


def file_signature(path: Path) -> str:
    """A database changes in its write-ahead log first, so that counts as a part of the file."""
    status = path.stat()
    # A copy can keep the size and the time of writing, but not the time of change.
    signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with contextlib.suppress(OSError):
        log = os.stat(f"{path}-wal")  # noqa: PTH116 - It runs for every file, and is quicker.
        signature += f" {log.st_size} {log.st_mtime_ns}"
    return signature
