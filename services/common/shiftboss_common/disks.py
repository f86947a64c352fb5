"""Detects a full disk, reports it, and retries until there is space."""

import asyncio
import contextlib
import errno
import itertools
import os
import shutil
import stat
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from shiftboss_common.backoff import Backoff, retry
from shiftboss_common.errors import ResourceExhausted, ShiftbossError

T = TypeVar("T")

DISK_FULL = "DISK_FULL"  # The error's reason.
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
# A failed write frees the space that it took, so a full disk seldom reports exactly zero free.
_MIN_FREE_BYTES = 1 << 20
_MIN_FREE_FILES = 16
_BACKOFF = Backoff(first=timedelta(seconds=0.1), cap=timedelta(seconds=2))


def disk_full(path: Path | str) -> ResourceExhausted:
    return ResourceExhausted(
        f"The disk that holds {path} is full; free some space and try again.", reason=DISK_FULL
    )


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, ShiftbossError):
        return error.reason == DISK_FULL
    return isinstance(error, OSError) and error.errno in NO_SPACE


def is_full(path: Path | str) -> bool:
    """Return whether the disk that holds a path is nearly full. Quotas are not detected.

    Use this to explain an error that does not state its cause.
    """
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    free_blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
    # A file system that does not count blocks or files reports a total of zero.
    return bool(
        (disk.f_blocks and free_blocks * disk.f_frsize < _MIN_FREE_BYTES)
        or (disk.f_files and disk.f_favail < _MIN_FREE_FILES)
    )


async def retry_while_disk_full(
    attempt: Callable[[], Awaitable[T]], give_up: asyncio.Event | None = None
) -> T:
    """Retry `attempt` while it fails on a full disk, or until `give_up` is set."""
    return await retry(attempt, _BACKOFF, is_disk_full, give_up)


def size_of(path: Path) -> int:
    """Return the disk space of a file or a folder. What cannot be read counts as nothing."""
    below = (f"{top}/{name}" for top, folders, files in os.walk(path) for name in folders + files)
    blocks = {}  # By inode, since hard links share their space.
    for one in itertools.chain([str(path)], below):
        with contextlib.suppress(OSError):
            status = os.lstat(one)
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def delete_folder(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # Some tools, such as Go's, make their folders read-only.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in (".", *names)):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
