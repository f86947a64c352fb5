"""Kills the processes that a killed keeper leaves, found by cgroup, roster and environment."""

import contextlib
import signal
import time
from collections.abc import Collection, Iterable, Mapping

from shiftboss_common.processes.identity import start_time
from shiftboss_runner.keeper import contract, tree
from shiftboss_runner.keeper.cgroups import Cgroups
from shiftboss_runner.keeper.contract import CgroupPaths
from shiftboss_runner.keeper.tracker import Tracker

_POLL_SECONDS = 0.05


class Roster:
    """Records a run's processes in a file, since a process may clear the variable that marks it."""

    def __init__(self, folder: int) -> None:
        self._folder = folder
        self._listed: set[int] = set()

    def update(self, pids: Collection[int], known: Mapping[int, float]) -> None:
        """Rewrite the file if a pid is new. `known` adds processes that may have ended."""
        if not self._listed.issuperset(pids):
            live = {pid: started for pid in pids if (started := start_time(pid)) is not None}
            with contextlib.suppress(OSError):  # The next sample tries again.
                contract.write_json(self._folder, contract.ROSTER, [*{**live, **known}.items()])
                self._listed = set(pids)


def end(run: str, paths: CgroupPaths | None, roster: Iterable[tuple[int, float]]) -> None:
    """Kill all of a run's processes. The roster must be from this boot and PID namespace."""
    cgroups = Cgroups(paths or CgroupPaths(unified="", memory=""))
    cgroups.kill_all()
    tracker = Tracker(run, roster)
    # Stop them first, or a process could fork just before it dies and leave an untraceable child.
    while tree.send(tree.halt(tracker.scan), signal.SIGKILL):
        time.sleep(_POLL_SECONDS)
    cgroups.remove()
