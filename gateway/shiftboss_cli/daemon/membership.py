"""Reads and writes contact.json, where a joined machine's runner records its connection status."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home, write_private
from shiftboss_common.rpc.remote import Remote

_FILE = "contact.json"


class State(StrEnum):
    UNKNOWN = "unknown"
    CONNECTED = "connected"
    AWAY = "away"
    REFUSED = "refused"
    REMOVED = "removed"


@dataclass(frozen=True)
class ConnectionStatus:
    state: State = State.UNKNOWN
    detail: str = ""  # A sentence with the cause and the remedy.
    clock_correction_seconds: float = 0

    @classmethod
    def read(cls, home: Home) -> "ConnectionStatus":
        """Read the file. If it is missing or damaged, return the unknown state."""
        try:
            found = json.loads((home.path / _FILE).read_bytes())
            seconds = float(found["clock_correction_seconds"])
            return cls(State(found["state"]), str(found["detail"]), seconds)
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return cls()

    def write(self, home: Home) -> None:
        write_private(home.path / _FILE, json.dumps(asdict(self)).encode())

    @staticmethod
    def forget(home: Home) -> None:
        (home.path / _FILE).unlink(missing_ok=True)


def check_standalone(home: Home) -> None:
    """Raise an error if this home has joined, or is logged in to, another server."""
    for path, command in ((home.membership, "leave"), (home.login, "logout")):
        if server := Remote.read(path):
            raise FailedPrecondition(
                f"This home uses the server at {server.address}; to run one of its own, first use"
                f" `shiftboss {command}`, or set SHIFTBOSS_HOME to another folder."
            )


def removal_message(server: Remote) -> str:
    return (
        f"This machine, {server.machine}, was removed from the fleet at {server.address}; join"
        " again with a new invitation, or use `shiftboss leave` to run on its own."
    )
