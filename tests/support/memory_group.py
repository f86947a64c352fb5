"""A cgroup with a memory limit and no swap, made beneath the one that this process is in."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from shiftboss_common.processes import signals
from tests.support.checks import wait_until
from tests.support.programs import Unavailable

_MOUNT = Path("/sys/fs/cgroup")


class MemoryGroup:
    def __init__(self, name, limit_bytes):
        if sys.platform != "linux" or os.geteuid():
            raise Unavailable("it makes a cgroup, which takes root on Linux")
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        groups = dict(line.split(":", 2)[1:] for line in lines)
        self._version_1 = "memory" in groups
        own = f"memory{groups['memory']}" if self._version_1 else groups.get("", "").lstrip("/")
        self._folder = _MOUNT / own / f"test-{os.getpid()}-{name}"
        self._limit_bytes = limit_bytes
        self._alarm = None
        self._alarms = 0
        # A command prefix that runs the command inside the cgroup.
        self.launcher = ["/bin/sh", "-c", 'echo $$ > "$0" && exec "$@"']
        self.launcher.append(self._folder / "cgroup.procs")

    def __enter__(self):
        try:
            self._folder.mkdir()
            if self._version_1:
                self._write("memory.limit_in_bytes", self._limit_bytes)
                self._write("memory.swappiness", 0)
                self._listen_for_alarms()
            else:
                self._write("memory.max", self._limit_bytes)
                if (self._folder / "memory.swap.max").exists():
                    self._write("memory.swap.max", 0)
        except OSError as error:
            self.__exit__()
            raise Unavailable(
                f"no memory limit can be set beneath {self._folder.parent} ({error.strerror});"
                " run it in a cgroup that hands the memory controller down"
            ) from None
        return self

    def __exit__(self, *_):
        if self._alarm is not None:
            os.close(self._alarm)
        for folder, _, _ in os.walk(self._folder, topdown=False):
            wait_until(lambda folder=folder: _remove(Path(folder)))

    def oom_kills(self):
        file = self._folder / ("memory.oom_control" if self._version_1 else "memory.events")
        kills = int(dict(map(str.split, file.read_text().splitlines()))["oom_kill"])
        if self._alarm is not None:
            with contextlib.suppress(BlockingIOError):
                self._alarms += os.eventfd_read(self._alarm)
        return kills or self._alarms

    def _listen_for_alarms(self):
        """Listen for out-of-memory events.

        Cgroup version 1 counts a kill only in the victim's own group, which may be a short-lived
        child.
        """
        self._alarm = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        with (self._folder / "memory.oom_control").open() as control:
            self._write("cgroup.event_control", f"{self._alarm} {control.fileno()}")

    def _write(self, name, value):
        (self._folder / name).write_text(str(value))


def _remove(folder):
    """End what a failed benchmark left in a group, and return whether the group has gone."""
    with contextlib.suppress(OSError):
        for pid in (folder / "cgroup.procs").read_text().split():
            if int(pid) >= signals.LOWEST_PID:  # One in another PID namespace is listed as 0.
                signals.send(int(pid), signal.SIGKILL)
        folder.rmdir()
    return not folder.exists()
