"""A process identity that is safe to store, unlike a bare pid, which can be reused.

Keepers and desktop containers load this module too, so it imports only the standard library.
"""

import ctypes
import os
import struct
import sys
from typing import NamedTuple

from shiftboss_common.processes.boot import boot_id

_MACOS = sys.platform == "darwin"
_PROC_PIDTBSDINFO = 3
# Of macOS's `struct proc_bsdinfo`, only the last two fields: pbi_start_tvsec and pbi_start_tvusec.
_BSD_INFO = struct.Struct("=120xQQ")


class ProcessIdentity(NamedTuple):
    """A pid, with the facts that distinguish its process from a later one with the same pid.

    In JSON it is a list, and `ProcessIdentity(*that_list)` reads it back.
    """

    pid: int
    start_time: float
    boot_id: str
    pid_namespace: str  # Empty on macOS, which has none.

    @classmethod
    def of(cls, pid: int) -> "ProcessIdentity | None":
        """Return the identity of the process that has a pid now, or None if none does."""
        started = start_time(pid)
        return None if started is None else cls(pid, started, boot_id(), pid_namespace())

    @classmethod
    def own(cls) -> "ProcessIdentity":
        pid = os.getpid()
        return cls(pid, start_time(pid) or 0.0, boot_id(), pid_namespace())

    @classmethod
    def parse(cls, text: str) -> "ProcessIdentity | None":
        """Read what `str` wrote. Return None for any other text."""
        try:
            pid, started, boot, *namespace = text.split(maxsplit=3)
            return cls(int(pid), float(started), boot, "".join(namespace).strip())
        except ValueError:
            return None

    def __str__(self) -> str:
        return " ".join(map(str, self)).strip()

    def is_local(self) -> bool:
        """Return whether the identity is from this boot and this PID namespace."""
        return (self.boot_id, self.pid_namespace) == (boot_id(), pid_namespace())

    def is_running(self) -> bool:
        """Return whether the process is local and alive. A zombie is not alive."""
        return self.is_local() and start_time(self.pid) == self.start_time


def pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")  # noqa: PTH115 - The link's text is no path.
    except OSError:
        return ""


def start_time(pid: int) -> float | None:
    """Return when a live process started, in seconds as the kernel recorded them.

    psutil's `create_time` is no use here, since it changes when the clock is set.
    """
    seconds = _macos_start_time(pid) if _MACOS else _linux_start_time(pid)
    return None if seconds is None else round(seconds, 2)


def _linux_start_time(pid: int) -> float | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            after_name = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A process whose main thread has exited shows as a zombie while its other threads run on.
    if not after_name or (after_name[0] in (b"Z", b"X") and int(after_name[17]) <= 1):
        return None
    return int(after_name[19]) / os.sysconf("SC_CLK_TCK")


def _macos_start_time(pid: int) -> float | None:
    """Return a process's start time, or None if it is gone, a zombie, or another user's."""
    info = ctypes.create_string_buffer(_BSD_INFO.size)
    system = ctypes.CDLL(None)
    if system.proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), info, len(info)) <= 0:
        return None
    seconds, microseconds = _BSD_INFO.unpack(info.raw)
    return float(seconds + microseconds / 1e6)
