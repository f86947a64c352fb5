"""Ends what a killed keeper leaves behind: by its cgroups, its roster, and the environment."""

import contextlib
import signal
import sys
import time
from collections.abc import Collection

import psutil

from shiftboss_runner.keeper import contract, tree
from shiftboss_runner.keeper.cgroups import Cgroups
from shiftboss_runner.keeper.contract import CgroupPaths

_POLL_SECONDS = 0.05


class Roster:
    """Writes down a run's processes, since one may have dropped the variable that marks it."""

    def __init__(self, folder: int) -> None:
        self._folder = folder
        self._listed: set[int] = set()

    def update(self, pids: Collection[int]) -> None:
        if not self._listed.issuperset(pids):
            with contextlib.suppress(OSError, psutil.Error):  # The next sample tries again.
                entries = [(p.pid, birth(p)) for p in tree.processes(pids)]
                contract.write_json(self._folder, contract.ROSTER, entries)
                self._listed = set(pids)


def birth(process: psutil.Process) -> float:
    """Return what tells a process from a later one with its pid, however the clock is set."""
    # Linux counts from the boot, to which psutil adds the boot's time by today's clock.
    boot = psutil.boot_time() if sys.platform == "linux" else 0
    return round(process.create_time() - boot, 2)


def end(run: str, paths: CgroupPaths | None, roster: list[tuple[int, float]]) -> None:
    cgroups = Cgroups(paths or CgroupPaths(unified="", memory=""))
    cgroups.kill()
    listed = []
    for pid, born in roster:
        with contextlib.suppress(psutil.Error):
            if birth(process := psutil.Process(pid)) == born:
                listed.append(process)
    while listed := tree.send(_with_children([*listed, *tree.marked(run)]), signal.SIGKILL):
        time.sleep(_POLL_SECONDS)  # They may have forked meanwhile.
    cgroups.remove()


def _with_children(processes: list[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return set(filter(_lives, found))


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
