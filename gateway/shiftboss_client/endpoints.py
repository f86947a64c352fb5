"""Reads and writes endpoints.json, where a home's processes publish their addresses."""

import contextlib
import fcntl
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

from shiftboss_common.home import Home, write_private


@dataclass
class Endpoints:
    """The content of endpoints.json.

    An address stays after its process exits, so that callers see the service as down, not unknown.
    """

    grpc: str = ""  # The address of the scheduler, and of the services that share its port.
    http: str = ""
    pids: dict[str, int] = field(default_factory=dict)
    services: dict[str, str] = field(default_factory=dict)  # Those with a port of their own.
    listen: str = ""  # The port for other machines, if there is one.

    @classmethod
    def read(cls, home: Home) -> "Endpoints":
        """Read the file. If it is missing or damaged, return empty endpoints."""
        try:
            found = json.loads(home.endpoints.read_bytes())
            return cls(
                str(found.get("grpc", "")),
                str(found.get("http", "")),
                {name: int(pid) for name, pid in found.get("pids", {}).items()},
                {name: str(address) for name, address in found.get("services", {}).items()},
                str(found.get("listen", "")),
            )
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return cls()

    def address_of(self, service: str, configured: Mapping[str, str]) -> str:
        """Return a service's address, or "" if it is unknown."""
        shared = "" if "scheduler" in self.services else self.grpc
        return configured.get(service) or self.services.get(service) or shared

    def to_json(self) -> str:
        found = asdict(self)
        for optional in ("services", "listen"):
            if not found[optional]:
                del found[optional]
        return json.dumps(found, indent=2)


@contextlib.contextmanager
def editing_endpoints(home: Home) -> Iterator[Endpoints]:
    """Edit endpoints.json under a lock. The file is removed once it lists no process."""
    with (home.folder("locks") / "endpoints").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        endpoints = Endpoints.read(home)
        yield endpoints
        if endpoints.pids:
            write_private(home.endpoints, f"{endpoints.to_json()}\n".encode())
        else:
            home.endpoints.unlink(missing_ok=True)
