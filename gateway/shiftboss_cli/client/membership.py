"""Reads and writes contact.json, where a joined machine's runner records its connection status."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum

import grpc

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


def unreachable(server: Remote, error: grpc.RpcError) -> str:
    """Explain a failed connection. gRPC gives the cause only in the error's text."""
    details = (error.details() or "").lower()
    if any(sign in details for sign in ("certificate_verify_failed", "hostname verification")):
        expired = "expired" in details or "not yet valid" in details
        return (
            f"The certificate of the server at {server.address} is not valid at this time; check"
            " this machine's date, and the certificate's."
            if expired
            else f"The server at {server.address} is not the one that the invitation pins, so"
            " nothing was sent to it; check the address, or get a new invitation from that server."
        )
    if "wrong_version_number" in details:
        return (
            f"What answers at {server.address} does not speak TLS, so nothing was sent to it; the"
            " port must be the one that the server has for --listen."
        )
    return (
        f"The server does not answer at {server.address}; check that it is up with --listen, and"
        " that this machine can reach that address."
    )
