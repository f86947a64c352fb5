"""The interface between the reconciler and a provider of desktops."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol


class ProviderDown(Exception):
    """The engine is missing or does not answer. The message says what to install or start."""


class DesktopError(Exception):
    """One desktop could not be created, started or removed.

    The message ends with its log's tail.
    """


@dataclass(frozen=True)
class Spec:
    """The desired configuration of a desktop. The service has validated every value."""

    id: str
    width: int
    height: int
    password: str
    packages: tuple[str, ...] = ()
    sandboxed: bool = False  # Its task is, so it must be no way out of the sandbox.


@dataclass(frozen=True)
class Screen:
    """How a program on this machine reaches a running desktop."""

    vnc_port: int
    display: str
    xauthority: str


class Provider(Protocol):
    """Runs the desktops of one home. Every method is idempotent, since a crash may repeat it."""

    name: str

    async def list_desktops(self) -> Mapping[str, Screen | None]:
        """List the desktops by id, in one call to the engine. A stopped desktop maps to None."""

    async def create(self, spec: Spec) -> None:
        """Create the desktop without starting it, unless it already exists."""

    async def start(self, spec: Spec) -> Screen:
        """Start the desktop as `spec` describes, and return once it is usable.

        Stop it on failure.
        """

    async def stop(self, id: str) -> None:
        """End all the desktop's programs, and keep its home folder."""

    async def delete(self, id: str) -> None:
        """Stop the desktop, and remove all its data."""
