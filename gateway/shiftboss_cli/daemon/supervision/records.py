"""Which processes the supervisor restarts, and how.

`locks/NAME.supervised` holds the process's Python and then its flags, separated by NUL bytes.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from shiftboss_cli.daemon.supervision.watch import RECORD_SUFFIX
from shiftboss_common.home import Home, write_private


def write(home: Home, name: str, arguments: Sequence[str] = ()) -> None:
    # A runner must start on a full disk too. After a crash, its earlier record still exists.
    with contextlib.suppress(OSError):
        write_private(_path(home, name), os.fsencode("\0".join([sys.executable, *arguments])))


def arguments_of(home: Home, name: str) -> list[str] | None:
    """Return the flags to restart a process with, or None if it is not supervised."""
    try:
        return os.fsdecode(_path(home, name).read_bytes()).split("\0")[1:]
    except FileNotFoundError:
        return None


def exists(home: Home, name: str) -> bool:
    return _path(home, name).exists()


def remove(home: Home, name: str) -> None:
    _path(home, name).unlink(missing_ok=True)


def _path(home: Home, name: str) -> Path:
    return home.path / "locks" / f"{name}{RECORD_SUFFIX}"
