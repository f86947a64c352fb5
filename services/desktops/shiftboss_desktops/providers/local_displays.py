"""Finds a display, and its VNC port, that nothing on this machine uses."""

import contextlib
import errno
import os
import socket
from collections.abc import Collection, Iterable, Iterator

from shiftboss_desktops.providers.contract import DesktopError
from shiftboss_desktops.providers.guest import layout
from shiftboss_desktops.providers.guest.session import display_files

# Log-ins and ssh take the low numbers.
DISPLAYS = range(20, 1000)


def by_preference(own: int | None, others: Collection[int | None]) -> list[int]:
    """Order the displays: the desktop's own first, and those of other desktops last.

    A paused command keeps its DISPLAY, so a stopped desktop should get the same number again.
    """
    return sorted(DISPLAYS, key=lambda display: (display != own, display in others))


@contextlib.contextmanager
def claim(displays: Iterable[int]) -> Iterator[tuple[int, socket.socket]]:
    """Yield the first free display, and a socket that reserves it for as long as it is open.

    The socket is in the abstract namespace, so the reservation is atomic, applies to every user's
    Shiftboss, and ends with the process that holds it.
    """
    for display in displays:
        with socket.socket(socket.AF_UNIX) as holder:
            if _binds(holder, f"\0shiftboss/display/{display}") and _is_free(display):
                yield display, holder
                return
    raise DesktopError(f"Every display up to :{DISPLAYS[-1]} is in use; stop some X servers.")


def _is_free(display: int) -> bool:
    lock, path = display_files(display)
    if os.path.lexists(lock) or os.path.lexists(path):
        return False
    port = layout.VNC_PORTS + display
    return (
        _is_unused(socket.AF_UNIX, f"\0{path}")
        and _is_unused(socket.AF_INET, ("127.0.0.1", port))
        and _is_unused(socket.AF_INET6, ("::1", port))
    )


def _is_unused(family: socket.AddressFamily, address: str | tuple[str, int]) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            return _binds(probe, address)
    except OSError:
        return family == socket.AF_INET6  # IPv6 is disabled on this machine.


def _binds(holder: socket.socket, address: str | tuple[str, int]) -> bool:
    try:
        holder.bind(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
