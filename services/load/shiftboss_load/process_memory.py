"""Measures the memory that comes back when a family of processes ends."""

import contextlib
import mmap
import os
import re
import sys

import psutil

from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_load.process_tree import Family

_FORKED_WITHOUT_EXEC = 0x40  # Among the flags in /proc/PID/stat.
# Before Linux 5.3 there is only the share of all pages, those of files included.
_SHARES = [re.compile(rb"^%b: +(\d+) kB" % name, re.MULTILINE) for name in (b"Pss_Anon", b"Pss")]


class HeldMemory:
    """A family's memory, measured on creation and again by `throughout`."""

    def __init__(self, family: Family) -> None:
        self._resident = {pid: _resident_bytes(pid) for pid in family}
        # Splitting pages among their users takes a walk over all of them. Only a fork that has
        # not run another program shares any, with its parent, so only those two pay for it.
        forks = {pid for pid in family if _is_fork(pid)}
        sharers = forks | {family[pid] for pid in forks}
        self._own = {
            pid: _share(pid, resident) if pid in sharers else resident
            for pid, resident in self._resident.items()
        }

    def held_throughout(self) -> int:
        """Return what it has held all along: neither what it took since, nor what it gave back."""
        return sum(
            max(0, self._own[pid] - max(0, before - _resident_bytes(pid)))
            for pid, before in self._resident.items()
        )


def _resident_bytes(pid: int) -> int:
    """On Linux this leaves out the pages of files, which already count as available."""
    if sys.platform == "linux":
        pages = _read(pid, "statm").split()
        return max(0, int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0
    with contextlib.suppress(*UNREADABLE):
        return psutil.Process(pid).memory_info().rss
    return 0


def _is_fork(pid: int) -> bool:
    after_name = _read(pid, "stat").rpartition(b")")[2].split(maxsplit=7)
    return bool(after_name and int(after_name[6]) & _FORKED_WITHOUT_EXEC)


def _share(pid: int, resident: int) -> int:
    rollup = _read(pid, "smaps_rollup")
    for pattern in _SHARES:
        if found := pattern.search(rollup):
            return min(resident, int(found[1]) * 1024)
    return resident


def _read(pid: int, name: str) -> bytes:
    """Return nothing if the process has gone, or there is no /proc. `open` costs twice as much."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
