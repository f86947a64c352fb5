"""Measures the machine as a whole. On Linux it only reads small files."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_common.text.plain import encodable
from shiftboss_load import macos
from shiftboss_load.cgroups import Cgroups
from shiftboss_load.limits import MAX_DISK_BYTES

_PRESSURE = re.compile(rb"^(some|full) avg10=(\d+\.\d+)", re.MULTILINE)


@dataclass(frozen=True)
class HostFigures:
    """What the kernel says of the whole host, whatever limits this process is under."""

    load: float
    cores: int
    allowed_cores: int
    memory_total_bytes: int
    memory_available_bytes: int


def measure_host() -> HostFigures:
    memory = psutil.virtual_memory()
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else cores
    return HostFigures(psutil.getloadavg()[0], cores, allowed, memory.total, memory.available)


def usable_cores() -> float:
    """Return the cores that this process can use. A container can have a fraction of one."""
    return Probes().measure(measure_host()).cores


class Probes:
    """Narrows the host's figures to this process's limits, from /proc and /sys under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._cgroups = Cgroups(root)
        self._host_pressure = root / "proc/pressure"

    def measure(self, host: HostFigures) -> Reading:
        cpu_limit = self._cgroups.cpu_limit(host.allowed_cores)
        memory_limits = self._cgroups.memory_limits(host.memory_total_bytes)
        # Sibling groups share a parent's limit, so the group with the least available memory need
        # not be the one with the lowest limit.
        fullest = min(memory_limits, key=lambda limit: limit.available_bytes, default=None)
        memory_pressure = self._pressure("memory", fullest.group if fullest else None)
        reading = Reading(
            # The load average covers the whole host. Dividing it by a container's own cores would
            # keep a small container on a large host red for ever.
            load_per_core=host.load / host.cores,
            cores=cpu_limit.cores if cpu_limit else host.allowed_cores,
            cpu_pressure=self._pressure("cpu", cpu_limit.group if cpu_limit else None).get(b"some"),
            memory_pressure=memory_pressure.get(b"some"),
            memory_pressure_full=memory_pressure.get(b"full"),
            memory_total_bytes=min(
                [host.memory_total_bytes, *(each.total_bytes for each in memory_limits)]
            ),
            memory_available_bytes=min(
                [host.memory_available_bytes, *(each.available_bytes for each in memory_limits)]
            ),
        )
        if sys.platform == "darwin":
            reading.kernel_memory_level = macos.kernel_memory_level()
        return reading

    def _pressure(self, resource: str, limiting_group: Path | None) -> dict[bytes, float]:
        files = [limiting_group / f"{resource}.pressure"] if limiting_group else []
        for file in (*files, self._host_pressure / resource):
            with contextlib.suppress(OSError):
                found = _PRESSURE.findall(file.read_bytes())
                return {kind: min(100.0, float(percent)) for kind, percent in found}
        return {}


def fullest_disk(directories: Iterable[Path]) -> tuple[int, str]:
    """Return the least free space among the directories, and the one that has it."""
    disks = _free_space(directories) or _free_space([Path(tempfile.gettempdir())])
    return min(disks, default=(0, ""))


def _free_space(directories: Iterable[Path]) -> list[tuple[int, str]]:
    disks = []
    for directory in directories:
        with contextlib.suppress(OSError):  # A directory that is gone is not written to.
            disk = os.statvfs(directory)
            # Read-only and virtual file systems have no room, yet no task can fill them.
            if disk.f_blocks and not disk.f_flag & os.ST_RDONLY:
                # Elastic network disks claim more than 63 bits can hold.
                free = min(disk.f_bavail * disk.f_frsize, MAX_DISK_BYTES)
                disks.append((free, encodable(str(directory))))
    return disks
