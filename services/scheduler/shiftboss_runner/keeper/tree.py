"""Finds and signals all the processes of a run, those that detached included."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import start_time
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_runner.keeper import kernel
from shiftboss_runner.keeper.tracker import Tracker

# On Linux a keeper inherits every orphan below it. Elsewhere a `Tracker` has to find them.
INHERITS_ORPHANS = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if INHERITS_ORPHANS else None
_LISTS_CHILDREN = INHERITS_ORPHANS and Path("/proc/thread-self/children").exists()
_HALT_SECONDS = 2.0
_POLL_SECONDS = 0.002
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING)


def inherit_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class Tree:
    """The processes of the run of a live keeper."""

    def __init__(self, keeper: int, run: str) -> None:
        self._keeper = keeper
        started = None if _LISTS_CHILDREN else start_time(keeper)
        self.tracker = Tracker(run, [] if started is None else [(keeper, started)])

    def pids(self) -> list[int]:
        """Return the run's pids, each parent before its children."""
        if not _LISTS_CHILDREN:
            return [pid for pid in self.tracker.scan() if pid != self._keeper]
        found = [self._keeper]
        # The list grows during the loop. psutil would read every process on the machine.
        for pid in found:
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
                    found += map(int, kernel.read(f"/proc/{pid}/task/{thread}/children").split())
        return list(dict.fromkeys(found[1:]))

    def members(self) -> list[psutil.Process]:
        return processes(self.pids())


def processes(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(*UNREADABLE):
            found.append(psutil.Process(pid))
    return found


def send(processes: Iterable[psutil.Process], number: int) -> list[psutil.Process]:
    """Signal processes, and return those that received the signal."""
    reached = []
    for process in processes:
        with contextlib.suppress(*UNREADABLE):  # psutil's check for pid reuse can raise these.
            if signals.send(process, number):
                reached.append(process)
    return reached


def halt(pids: Callable[[], Iterable[int]]) -> list[psutil.Process]:
    """Send SIGSTOP until every process is stopped, including new forks, and return them."""
    deadline = time.monotonic() + _HALT_SECONDS
    still: set[psutil.Process] = set()
    while True:
        reached = send(processes(pids()), signal.SIGSTOP)
        if still.issuperset(reached) or time.monotonic() >= deadline:
            return reached
        time.sleep(_POLL_SECONDS)
        still = {process for process in reached if not _busy(process)}


def release(pids: Callable[[], Iterable[int]]) -> None:
    # Children first, so that no shell wakes to find its job stopped.
    send(reversed(processes(pids())), signal.SIGCONT)


def _busy(process: psutil.Process) -> bool:
    try:
        return process.status() in _BUSY
    except UNREADABLE:
        return False
