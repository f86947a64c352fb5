"""What `shiftboss restart` and a running process say to each other, through two small files.

The command is of the new version and the process of the old, so only ever add to this.
"""

import contextlib
import json
import signal
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from shiftboss_common.home import Home, write_private

# It only says to look for an order. A process that is starting, and has no handler yet, ignores it.
RESTART_SIGNAL = signal.SIGURG


@dataclass(frozen=True)
class Order:
    """It stands until a new process serves, and taking it away calls the restart off."""

    python: str  # The one that has the code to run.
    now: bool = False

    @classmethod
    def read(cls, home: Home, name: str) -> "Order | None":
        try:
            found = json.loads(_path(home, name, "order").read_bytes())
            return cls(str(found["python"]), bool(found["now"]))
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def give(self, home: Home, name: str) -> None:
        if not Order.read(home, name):  # Else it joins a restart that is under way.
            Progress.forget(home, name)
        write_private(_path(home, name, "order"), json.dumps(asdict(self)).encode())

    @staticmethod
    def withdraw(home: Home, name: str) -> None:
        _path(home, name, "order").unlink(missing_ok=True)


class Stage(StrEnum):
    UNHEARD = "unheard"
    UNDER_WAY = "under way"
    REFUSED = "refused"  # The old process goes on.
    FAILED = "failed"  # The old one has gone, and the new one did not start.
    DONE = "done"


@dataclass(frozen=True)
class Progress:
    stage: Stage = Stage.UNHEARD
    tasks: list[str] = field(default_factory=list)  # Those that a runner waits for.
    cause: str = ""

    @classmethod
    def read(cls, home: Home, name: str) -> "Progress":
        try:
            found = json.loads(_path(home, name, "progress").read_bytes())
            return cls(Stage(found["stage"]), list(map(str, found["tasks"])), str(found["cause"]))
        except (OSError, ValueError, TypeError, KeyError):
            return cls()

    def tell(self, home: Home, name: str) -> None:
        with contextlib.suppress(OSError):  # On a full disk the runs matter more.
            write_private(_path(home, name, "progress"), json.dumps(asdict(self)).encode())

    @staticmethod
    def forget(home: Home, name: str) -> None:
        _path(home, name, "progress").unlink(missing_ok=True)


def _path(home: Home, name: str, kind: str) -> Path:
    return home.path / "locks" / f"{name}.{kind}"
