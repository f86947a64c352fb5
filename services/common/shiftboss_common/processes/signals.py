"""The only module through which Shiftboss and its tests send signals.

Keepers and desktop containers load this module too, so it imports only the standard library.
"""

import os
from typing import Protocol, runtime_checkable

# To kill(2), 0 is the caller's own process group, -1 is every process, and 1 is init. Such numbers
# come up by accident: systemd and cgroups both report 0 where they have no pid to give.
LOWEST_PID = 2


class UnsafePid(ValueError):
    """The target was a pid or a process group below 2."""


@runtime_checkable
class VerifiableProcess(Protocol):
    """A `psutil.Process` or a `ProcessIdentity`, which can tell that its pid has been reused."""

    @property
    def pid(self) -> int: ...

    def is_running(self) -> bool: ...


class Child(Protocol):
    """A process that `subprocess` or `asyncio` started."""

    @property
    def pid(self) -> int: ...

    @property
    def returncode(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...


def send(target: int | VerifiableProcess | Child, number: int) -> bool:
    """Signal a process. Return False if it has ended, or belongs to another user.

    Pass a bare pid only if it cannot have been reused, like that of a child not yet reaped.
    """
    pid = _checked(target if isinstance(target, int) else target.pid)
    try:
        if isinstance(target, int):
            os.kill(pid, number)
        elif isinstance(target, VerifiableProcess):
            if not target.is_running():
                return False
            os.kill(pid, number)
        else:
            target.send_signal(number)
            return target.returncode is None
    except (ProcessLookupError, PermissionError):
        return False
    return True


def send_to_group(group: int, number: int) -> bool:
    """Signal a process group. Return False if that reached no process."""
    try:
        os.killpg(_checked(group), number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _checked(pid: int) -> int:
    if pid < LOWEST_PID:
        raise UnsafePid(f"Refused to signal {pid}: a pid or process group must be 2 or higher.")
    return pid
