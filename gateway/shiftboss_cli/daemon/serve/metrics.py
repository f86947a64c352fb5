"""Metrics of a home's processes and files, which are available even while a service is down."""

import contextlib
from importlib.metadata import version

import psutil

from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss_cli.daemon.processes import PARTS, RUNNER, SERVER, SERVICES, holder
from shiftboss_common.home import Home
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_common.rpc.metrics import counter, gauge


def measure_home(home: Home) -> list[Metric]:
    build = "Always 1, with the gateway's version."
    sizes = "The size of a service's database, with its write-ahead log."
    return [
        gauge("build_info", build, {version("shiftboss"): 1}, "version"),
        gauge("database_size_bytes", sizes, _database_sizes(home), "service"),
        *_processes(home),
    ]


def _database_sizes(home: Home) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for service in SERVICES:
        path = home.database(service)
        with contextlib.suppress(OSError):
            sizes[service] = path.stat().st_size
            sizes[service] += path.with_name(f"{path.name}-wal").stat().st_size
    return sizes


def _processes(home: Home) -> list[Metric]:
    # The server also holds its parts' locks. SERVER comes last, so its pid gets that name.
    names = {pid: name for name in (*PARTS, RUNNER, SERVER) if (pid := holder(home, name))}
    memory: dict[str, float] = {}
    files: dict[str, float] = {}
    cpu: dict[str, float] = {}
    starts: dict[str, float] = {}
    for pid, name in names.items():
        with contextlib.suppress(*UNREADABLE):  # The process has exited meanwhile.
            process = psutil.Process(pid)
            memory[name], files[name] = process.memory_info().rss, process.num_fds()
            cpu[name], starts[name] = sum(process.cpu_times()[:2]), process.create_time()
    return [
        gauge("process_resident_memory_bytes", "Its resident memory.", memory, "process"),
        gauge("process_open_fds", "Its open files and sockets.", files, "process"),
        counter("process_cpu_seconds", "Its CPU time, without its children's.", cpu, "process"),
        gauge("process_start_time_seconds", "When it started, since 1970.", starts, "process"),
    ]
