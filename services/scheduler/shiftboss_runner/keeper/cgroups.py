"""A run's own cgroups: one of version 2 to freeze and kill, and one that limits memory.

They are children of the runner's cgroups, so the runner's limits apply to them too. Version 2
delegates the memory controller only from a cgroup with no processes, so a runner with its own
systemd scope moves into a sibling leaf. If a cgroup feature is missing or refused, the keeper uses
a fallback.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from shiftboss_common.processes import signals
from shiftboss_runner.keeper import kernel
from shiftboss_runner.keeper.contract import CgroupPaths

RUNNER_LEAF = "shiftboss.runner"
_TIMEOUT_SECONDS = 2.0
_POLL_SECONDS = 0.002


def own(proc: Path = Path("/proc/self")) -> CgroupPaths:
    """Return the cgroups of this process in which it may create child cgroups."""
    memberships = [line.split(":", 2) for line in kernel.lines(f"{proc}/cgroup")]
    inside = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    if "" in inside and inside[""].name == RUNNER_LEAF:
        inside[""] = inside[""].parent
    found = CgroupPaths(unified="", memory="")
    for line in kernel.lines(f"{proc}/mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2":
            path = _writable(inside.get(""), root, mount, "cgroup.procs")
            found["unified"] = found["unified"] or path
        elif kind == "cgroup" and "memory" in options.split(","):
            path = _writable(inside.get("memory"), root, mount, "tasks")
            if path and kernel.read(f"{path}/memory.use_hierarchy").strip() == "1":
                found["memory"] = path
    return found


def _writable(cgroup: Path | None, root: str, mount: str, members: str) -> str:
    if cgroup is None or ".." in cgroup.parts or not cgroup.is_relative_to(root):
        return ""
    path = mount / cgroup.relative_to(root)
    return str(path) if os.access(path, os.W_OK) and os.access(path / members, os.W_OK) else ""


def beneath(parents: CgroupPaths | None, run: str) -> CgroupPaths:
    unified, memory = (parents["unified"], parents["memory"]) if parents else ("", "")
    name = f"shiftboss-{run}"
    return CgroupPaths(
        unified=unified and f"{unified}/{name}", memory=memory and f"{memory}/{name}"
    )


class Cgroups:
    """The cgroups of one run. A path is empty if the run has no such cgroup."""

    def __init__(self, paths: CgroupPaths) -> None:
        self.unified = paths["unified"]
        self.memory = paths["memory"]
        self.enforces_limit = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put the processes that are started inside this block in the version 1 memory cgroup."""
        # A thread that moves only itself waits for no grace period; see `gather`.
        if not (self.memory and _make(self.memory) and kernel.write(f"{self.memory}/tasks", 0)):
            _remove(self.memory)
            self.memory = ""
        try:
            yield
        finally:
            if self.memory:
                kernel.write(f"{self.memory}/../tasks", 0)

    def gather(self, tree: Callable[[], Iterable[int]]) -> bool:
        """Move the run's processes into its version 2 cgroup, and return whether all were moved.

        A move waits about 10 ms for an RCU grace period, and starting a process inside the cgroup
        needs a full fork. Both are costly for a short command, so the move is delayed until such a
        command would have ended.
        """
        if not (self.unified and _make(self.unified)):
            return False
        outside, moved = _unified_cgroup("self"), set[int]()
        # Repeat, since the processes may fork meanwhile.
        while left := {pid for pid in tree() if _unified_cgroup(pid) == outside} - moved:
            for pid in left:
                went = kernel.write(f"{self.unified}/cgroup.procs", pid)
                if not went and _unified_cgroup(pid) == outside:
                    return False
            moved |= left
        return True

    def limit(self, limit_bytes: int) -> None:
        # Swap counts too, or a run at its limit would crawl on and never end.
        if self.memory:
            self.enforces_limit = kernel.write(f"{self.memory}/memory.limit_in_bytes", limit_bytes)
            kernel.write(f"{self.memory}/memory.memsw.limit_in_bytes", limit_bytes)
        elif self.unified:
            self.enforces_limit = kernel.write(f"{self.unified}/memory.max", limit_bytes)
            kernel.write(f"{self.unified}/memory.swap.max", 0)

    def oom_kills(self) -> int | None:
        """Return how many of its processes the kernel killed for memory, if it keeps count."""
        if self.memory:
            return kernel.figures(f"{self.memory}/memory.oom_control").get("oom_kill")
        return self._memory_events().get("oom_kill")

    def met_own_limit(self, limit_bytes: int) -> bool:
        if self.memory:
            most = int(kernel.read(f"{self.memory}/memory.max_usage_in_bytes") or 0)
            return self.enforces_limit and most >= limit_bytes * 0.99 - (1 << 20)
        return bool(self._memory_events().get("oom"))

    def set_frozen(self, frozen: bool) -> bool:
        """Freeze or thaw the run. Return False if there is no cgroup that can."""
        if not (self.unified and kernel.write(f"{self.unified}/cgroup.freeze", int(frozen))):
            return False
        # The wait is limited: a process stuck in the kernel runs no user code, and freezes when it
        # returns.
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while frozen and time.monotonic() < deadline:
            if kernel.figures(f"{self.unified}/cgroup.events").get("frozen", 1):
                break
            time.sleep(_POLL_SECONDS)
        return True

    def kill_all(self) -> None:
        if self.unified:
            kernel.write(f"{self.unified}/cgroup.kill", 1)
        for pid in kernel.lines(f"{self.memory}/cgroup.procs") if self.memory else ():
            # A process in another PID namespace is listed as 0.
            if int(pid) >= signals.LOWEST_PID and int(pid) != os.getpid():
                signals.send(int(pid), signal.SIGKILL)

    def remove(self) -> None:
        """Kill whatever is still inside, and remove the cgroups."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (_remove(self.unified) & _remove(self.memory)) and time.monotonic() < deadline:
            self.kill_all()
            time.sleep(_POLL_SECONDS)

    def _memory_events(self) -> dict[str, int]:
        return kernel.figures(f"{self.unified}/memory.events") if self.unified else {}


def _unified_cgroup(process: int | str) -> list[str]:
    return [line for line in kernel.lines(f"/proc/{process}/cgroup") if line.startswith("0::")]


def _make(path: str) -> bool:
    try:
        Path(path).mkdir(exist_ok=True)
    except OSError:
        return False
    return True


def _remove(path: str) -> bool:
    """Try to remove a cgroup, and return whether it is gone."""
    try:
        os.rmdir(path)  # noqa: PTH106 - To pathlib, an empty path is the working directory.
    except FileNotFoundError:
        pass
    except OSError:
        for inner, _, _ in os.walk(path, topdown=False):  # The run may have created child cgroups.
            with contextlib.suppress(OSError):
                Path(inner).rmdir()
        return False
    return True
