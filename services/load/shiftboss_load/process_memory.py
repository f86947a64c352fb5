"""Measures the memory that would be freed if a family of processes ended."""

import contextlib
import mmap
import os
import re
import sys

import psutil

from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_load.process_tree import Family

_FORKED_WITHOUT_EXEC = 0x40  # Among the flags in /proc/PID/stat.
# Before Linux 5.3 there is only Pss, which includes file-backed pages.
_SHARES = [re.compile(rb"^%b: +(\d+) kB" % name, re.MULTILINE) for name in (b"Pss_Anon", b"Pss")]


class HeldMemory:
    """A family's memory, measured on creation and again by `held_throughout`."""

    def __init__(self, family: Family) -> None:
        self._resident = {pid: _resident_bytes(pid) for pid in family}
        # Computing a proportional share (PSS) walks all of a process's pages. Only a fork that has
        # not called exec shares anonymous pages, with its parent, so only those two are measured
        # that way.
        forks = {pid for pid in family if _is_fork(pid)}
        sharers = forks | {family[pid] for pid in forks}
        self._own = {
            pid: _share(pid, resident) if pid in sharers else resident
            for pid, resident in self._resident.items()
        }

    def held_throughout(self) -> int:
        """Return the bytes held at both measurements, excluding any gained or freed since."""
        return sum(
            max(0, self._own[pid] - max(0, before - _resident_bytes(pid)))
            for pid, before in self._resident.items()
        )


def _resident_bytes(pid: int) -> int:
    """Return the resident size. On Linux, exclude file-backed pages, which count as available."""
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
    """Read /proc/PID/NAME, or return b"" if it is missing. The built-in `open` is twice as slow."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
