"""The limits that control groups put on this process, in either version of their interface.

Inside a container /proc/meminfo and the count of cores still describe the whole host.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_UNIFIED = ""  # Version 2 has one hierarchy, which /proc/self/cgroup lists with no controller.
# Groups come and go, and a controller that is off has no files. Either way there is no limit.
_UNREADABLE = (OSError, ValueError, KeyError, ZeroDivisionError)


@dataclass(frozen=True)
class MemoryLimit:
    group: Path
    total_bytes: int
    available_bytes: int


@dataclass(frozen=True)
class CpuLimit:
    group: Path
    cores: float


@dataclass(frozen=True)
class _Mount:
    folder: Path
    top_group: PurePosixPath


class Cgroups:
    """Reads the limits on every call, since they can change and the process can change groups."""

    def __init__(self, root: Path) -> None:
        self._membership = root / "proc/self/cgroup"
        self._mounts = _find_mounts(root)
        self._cached_folders: dict[tuple[str, str], list[Path]] = {}

    def memory_limits(self, host_bytes: int) -> list[MemoryLimit]:
        """Return the limits below the host's memory, on this process's group and its parents."""
        read = _memory_v1 if "memory" in self._mounts else _memory_v2
        limits = []
        for group in self._group_and_parents("memory"):
            with contextlib.suppress(*_UNREADABLE):
                if limit := read(group, host_bytes):
                    limits.append(limit)
        return limits

    def cpu_limit(self, host_cores: int) -> CpuLimit | None:
        """Return the lowest quota on this process's group and its parents, if under host_cores."""
        read = _cores_v1 if "cpu" in self._mounts else _cores_v2
        limits = []
        for group in self._group_and_parents("cpu"):
            with contextlib.suppress(*_UNREADABLE):
                if 0 < (cores := read(group)) < host_cores:
                    limits.append(CpuLimit(group, cores))
        return min(limits, key=lambda limit: limit.cores, default=None)

    def _group_and_parents(self, controller: str) -> list[Path]:
        hierarchy = controller if controller in self._mounts else _UNIFIED
        if hierarchy not in self._mounts:
            return []
        for line in _lines(self._membership):
            _, controllers, group = line.split(":", 2)
            if hierarchy in controllers.split(","):
                if (hierarchy, group) not in self._cached_folders:
                    self._cached_folders[hierarchy, group] = _folders(
                        self._mounts[hierarchy], group
                    )
                return self._cached_folders[hierarchy, group]
        return []


def _find_mounts(root: Path) -> dict[str, _Mount]:
    mounts = {}
    for line in _lines(root / "proc/self/mountinfo"):
        before, _, after = line.partition(" - ")
        kind, *_, options = after.split(" ")
        if kind in ("cgroup", "cgroup2"):
            top_group, folder = map(_unescape, before.split(" ")[3:5])
            for hierarchy in options.split(",") if kind == "cgroup" else [_UNIFIED]:
                mounts[hierarchy] = _Mount(root / folder.lstrip("/"), PurePosixPath(top_group))
    return mounts


def _folders(mount: _Mount, group: str) -> list[Path]:
    """Return the folder of a group and of each visible parent.

    Some containers name their group by the host's path, yet mount it as the top. The folders
    below the top are then missing, and the top alone has the limits.
    """
    path = PurePosixPath(group)
    if not path.is_relative_to(mount.top_group) or ".." in path.parts:
        return [mount.folder]
    inner = path.relative_to(mount.top_group)
    return [mount.folder / part for part in (inner, *inner.parents)]


def _memory_v1(group: Path, host_bytes: int) -> MemoryLimit | None:
    stat = dict(_counters(group / "memory.stat"))
    # Unlike memory.limit_in_bytes, this includes parents that a container cannot see.
    limit = stat["hierarchical_memory_limit"]
    if limit >= host_bytes:
        return None
    reclaimable = stat["total_active_file"] + stat["total_inactive_file"]
    # Version 1 does not break kernel memory down. When it is large it is mostly the dentry cache,
    # which only memory pressure frees. Counting it as used could keep an idle machine red.
    with contextlib.suppress(OSError):
        reclaimable += _number(group / "memory.kmem.usage_in_bytes")
    return _memory_limit(group, limit, _number(group / "memory.usage_in_bytes") - reclaimable)


def _memory_v2(group: Path, host_bytes: int) -> MemoryLimit | None:
    # Past memory.high nothing is killed, but everything is slowed to a crawl.
    settings = [_lines(group / name) for name in ("memory.max", "memory.high")]
    limits = [int(lines[0]) for lines in settings if lines and lines[0] != "max"]
    limit = min(limits, default=host_bytes)
    if limit >= host_bytes:
        return None
    stat = dict(_counters(group / "memory.stat"))
    # Not "file", which includes tmpfs and shared memory: those cannot be dropped.
    reclaimable = stat["active_file"] + stat["inactive_file"] + stat.get("slab_reclaimable", 0)
    return _memory_limit(group, limit, _number(group / "memory.current") - reclaimable)


def _memory_limit(group: Path, limit: int, used: int) -> MemoryLimit:
    return MemoryLimit(group, limit, min(limit, max(0, limit - used)))


def _cores_v1(group: Path) -> float:
    quota = _number(group / "cpu.cfs_quota_us")
    return quota / _number(group / "cpu.cfs_period_us") if quota > 0 else 0


def _cores_v2(group: Path) -> float:
    quota, period = (group / "cpu.max").read_bytes().split()
    return 0 if quota == b"max" else int(quota) / int(period)


def _counters(file: Path) -> Iterator[tuple[str, int]]:
    for line in _lines(file):
        name, value = line.split()
        yield name, int(value)


def _number(file: Path) -> int:
    return int(file.read_bytes())


def _lines(file: Path) -> list[str]:
    try:
        text = file.read_bytes().decode(errors="surrogateescape")
    except OSError:
        return []
    return [line for line in text.split("\n") if line]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
