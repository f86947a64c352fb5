"""Measures the memory of a run's processes, and detects when the run is out of memory."""

import contextlib
import resource
import signal
import sys
import time
from collections import deque
from collections.abc import Collection, Iterator

import psutil

from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_runner.keeper import kernel
from shiftboss_runner.keeper.cgroups import Cgroups
from shiftboss_runner.keeper.contract import Shortage

_KIB, _MIB = 1 << 10, 1 << 20
_LINUX = sys.platform == "linux"
_MAXRSS_UNIT = _KIB if _LINUX else 1
_LEAST_PEAK_BYTES = _MIB  # For a command that was too small and too quick to measure.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
# Counts for half of the machine's memory when the kernel picks a process to kill.
_OOM_SCORE_RISE = 500
_OOM_SCORE_FILE = "/proc/self/oom_score_adj"
_OOM_SCORE = int(kernel.read(_OOM_SCORE_FILE) or 0)


@contextlib.contextmanager
def first_to_be_killed() -> Iterator[None]:
    """Make the OOM killer prefer the processes started inside this block to Shiftboss's own."""
    kernel.write(_OOM_SCORE_FILE, min(_OOM_SCORE + _OOM_SCORE_RISE, 1000))
    try:
        yield
    finally:
        kernel.write(_OOM_SCORE_FILE, _OOM_SCORE)


class Meter:
    def __init__(self, cgroups: Cgroups, limit_bytes: int) -> None:
        self._cgroups = cgroups
        self._limit = limit_bytes
        self._most_held = 0
        self._largest_reaped = 0
        self._most_mapped = 0  # The most file-backed memory in one process, which is only cache.
        self._began = time.monotonic()
        self._machine_kills: deque[int] = deque(maxlen=2)  # At the last two samples.
        self._count_machine_kills()

    @property
    def interval(self) -> float:
        """The seconds until the next sample: short while the run is young, or if it has a limit."""
        age = 0 if self._limit else time.monotonic() - self._began
        return min(max(age / 10, 0.1), 1.0)

    def sample(self, pids: Collection[int]) -> None:
        sizes = {pid: _resident(pid) for pid in pids}
        self._most_mapped = max([self._most_mapped, *(mapped for _, mapped in sizes.values())])
        held = sum(own for own, _ in sizes.values())
        if held > self._most_held and len(sizes) > 1:
            # Forked processes share pages. Counting those once is slow, so do it only for a new
            # peak.
            held = sum(_share(pid, own) for pid, (own, _) in sizes.items())
        self._most_held = max(self._most_held, held)
        self._count_machine_kills()

    def note_reaped(self, usage: resource.struct_rusage) -> None:
        self._largest_reaped = max(self._largest_reaped, usage.ru_maxrss * _MAXRSS_UNIT)

    def shortage(self, status: int | None = None) -> Shortage | None:
        """Return which memory limit the run hit, if any. Pass `status` once the command exits."""
        if self._cgroups.oom_kills():
            return "limit" if self._cgroups.met_own_limit(self._limit) else "machine"
        if not self._cgroups.enforces_limit and 0 < self._limit < self._most_held:
            return "limit"
        if status in _KILLED and self._machine_kills and _machine_kills() > self._machine_kills[0]:
            return "machine"
        return None

    def peak_bytes(self) -> int:
        """Return the run's peak memory.

        Samples can miss a spike, so the kernel's peak for the largest process is used too.
        """
        largest = self._largest_reaped
        # The command began as a copy of the keeper, so a peak of about that size says nothing.
        if largest <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT + 2 * _MIB:
            largest = 0
        return max(self._most_held, largest - self._most_mapped, _LEAST_PEAK_BYTES)

    def _count_machine_kills(self) -> None:
        if not self._cgroups.memory:
            self._machine_kills.append(_machine_kills())


def held_bytes(pids: Collection[int]) -> int:
    """Return the memory that some processes hold, without file cache."""
    return sum(_share(pid, _resident(pid)[0]) for pid in pids)


def _machine_kills() -> int:
    _, _, rest = kernel.read("/proc/vmstat").partition("\noom_kill ")
    return int(rest.partition("\n")[0] or 0)


def _resident(pid: int) -> tuple[int, int]:
    """Return a process's resident bytes: those that are not file-backed, and those that are."""
    if not _LINUX:
        with contextlib.suppress(*UNREADABLE):
            return psutil.Process(pid).memory_info().rss, 0
    sizes = kernel.figures(f"/proc/{pid}/status", "Rss")
    mapped = sizes.pop("RssFile", 0)
    return sum(sizes.values()) * _KIB, mapped * _KIB


def _share(pid: int, held: int) -> int:
    """Return a process's proportional set size (PSS), which splits shared pages among users."""
    sizes = kernel.figures(f"/proc/{pid}/smaps_rollup", "Pss_Anon", "Pss_Shmem")
    return min(held, sum(sizes.values()) * _KIB if sizes else _resident(pid)[0])
