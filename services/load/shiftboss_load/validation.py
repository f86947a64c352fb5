"""Validates a sample before it is used, since it comes from another process or machine."""

from collections.abc import Iterator

from shiftboss.load.v1.load_pb2 import Level, Reading, TaskLoad
from shiftboss_common.text.plain import one_line
from shiftboss_load import limits

_LEAST_CORES = 0.001  # A quota of 1 ms a second, the least that Linux takes.


class BadSample(Exception):
    """A sample with a figure that no machine can have."""

    def __init__(self, field: str, value: float) -> None:
        super().__init__(f"{field} cannot be {value}")
        self.field = field


def validate_sample(sample: Reading) -> Reading:
    """Return a reading that holds only the sample's figures, with its text plain and bounded."""
    for field, value, least, most in _ranges(sample):
        if not least <= value <= most:  # A NaN fails every comparison.
            raise BadSample(field, value)
    heaviest = sorted(sample.tasks, key=lambda task: -task.memory_bytes)[: limits.MAX_TASKS]
    reading = Reading(
        load_per_core=sample.load_per_core,
        cores=sample.cores,
        kernel_memory_level=sample.kernel_memory_level,
        memory_total_bytes=sample.memory_total_bytes,
        memory_available_bytes=sample.memory_available_bytes,
        disk_free_bytes=sample.disk_free_bytes,
        disk_path=one_line(sample.disk_path, limits.MAX_PATH_CHARACTERS),
        booted_simulators=sample.booted_simulators,
        capabilities=map(_name, sample.capabilities[: limits.MAX_CAPABILITIES]),
        tasks=[
            TaskLoad(
                task=_name(task.task),
                cpu_cores=task.cpu_cores,
                memory_bytes=task.memory_bytes,
                memory_growth_bytes=task.memory_growth_bytes,
                process_count=task.process_count,
            )
            for task in heaviest
        ],
    )
    for pressure in ("cpu_pressure", "memory_pressure", "memory_pressure_full"):
        if sample.HasField(pressure):
            setattr(reading, pressure, getattr(sample, pressure))
    return reading


def _ranges(sample: Reading) -> Iterator[tuple[str, float, float, float]]:
    for field, least, most in (
        ("load_per_core", 0, limits.MAX_LOAD_PER_CORE),
        ("cores", _LEAST_CORES, limits.MAX_CORES),
        ("cpu_pressure", 0, 100),
        ("memory_pressure", 0, 100),
        ("memory_pressure_full", 0, 100),
        ("kernel_memory_level", 0, max(Level.values())),
        ("memory_total_bytes", 1, limits.MAX_MEMORY_BYTES),
        ("memory_available_bytes", 0, sample.memory_total_bytes),
        ("disk_free_bytes", 0, limits.MAX_DISK_BYTES),
        ("booted_simulators", 0, limits.MAX_SIMULATORS),
    ):
        yield field, getattr(sample, field), least, most
    for task in sample.tasks:
        yield "tasks.cpu_cores", task.cpu_cores, 0, limits.MAX_CORES
        yield "tasks.memory_bytes", task.memory_bytes, 0, limits.MAX_MEMORY_BYTES
        growth = task.memory_growth_bytes
        yield "tasks.memory_growth_bytes", growth, -limits.MAX_MEMORY_BYTES, task.memory_bytes
        yield "tasks.process_count", task.process_count, 0, limits.MAX_PROCESSES


def _name(text: str) -> str:
    return one_line(text, limits.MAX_NAME_CHARACTERS)
