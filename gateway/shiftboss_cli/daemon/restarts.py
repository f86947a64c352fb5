"""The two files through which `shiftboss restart` and a running process communicate.

The command may be of a newer version than the process, so only add to these formats.
"""

import contextlib
import json
import signal
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from shiftboss_common.home import Home, write_private

# Tells a process to read its order file. SIGURG is ignored by default, so it is harmless to a
# process that is still starting and has no handler.
RESTART_SIGNAL = signal.SIGURG


@dataclass(frozen=True)
class Order:
    """A request to restart. It stays until the new process serves; deleting it cancels it."""

    python: str  # The interpreter in which the new version is installed.
    now: bool = False

    @classmethod
    def read(cls, home: Home, name: str) -> "Order | None":
        try:
            found = json.loads(_path(home, name, "order").read_bytes())
            return cls(str(found["python"]), bool(found["now"]))
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def write(self, home: Home, name: str) -> None:
        if not Order.read(home, name):  # Otherwise a restart is in progress, so keep its progress.
            Progress.forget(home, name)
        write_private(_path(home, name, "order"), json.dumps(asdict(self)).encode())

    @staticmethod
    def withdraw(home: Home, name: str) -> None:
        _path(home, name, "order").unlink(missing_ok=True)


class Stage(StrEnum):
    PENDING = "unheard"
    UNDER_WAY = "under way"
    REFUSED = "refused"  # The old process keeps running.
    FAILED = "failed"  # The old process has exited, and the new one did not start.
    DONE = "done"


@dataclass(frozen=True)
class Progress:
    stage: Stage = Stage.PENDING
    tasks: list[str] = field(default_factory=list)  # The tasks that a runner waits for.
    cause: str = ""

    @classmethod
    def read(cls, home: Home, name: str) -> "Progress":
        try:
            found = json.loads(_path(home, name, "progress").read_bytes())
            return cls(Stage(found["stage"]), list(map(str, found["tasks"])), str(found["cause"]))
        except (OSError, ValueError, TypeError, KeyError):
            return cls()

    def write(self, home: Home, name: str) -> None:
        with contextlib.suppress(OSError):  # A full disk must not stop the process and its runs.
            write_private(_path(home, name, "progress"), json.dumps(asdict(self)).encode())

    @staticmethod
    def forget(home: Home, name: str) -> None:
        _path(home, name, "progress").unlink(missing_ok=True)


def _path(home: Home, name: str, kind: str) -> Path:
    return home.path / "locks" / f"{name}.{kind}"
