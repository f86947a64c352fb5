"""Classifies a reading as green, amber or red."""

from collections.abc import Iterator
from dataclasses import dataclass

from shiftboss.load.v1.load_pb2 import LEVEL_AMBER, LEVEL_GREEN, LEVEL_RED, Level, Reading
from shiftboss_common.text.units import format_size
from shiftboss_load.settings import LoadSettings

_Finding = tuple[Level.ValueType, str]


@dataclass(frozen=True)
class Classification:
    level: Level.ValueType
    cause: str  # Every amber or red figure, worst first.
    red_cause: str  # The red ones alone.
    load_level: Level.ValueType  # The load average's level, for the next reading's hysteresis.
    memory_level: Level.ValueType  # The worst level of the memory figures alone.


def classify(
    reading: Reading, load_level_before: Level.ValueType, settings: LoadSettings
) -> Classification:
    load_level = _load_level(reading.load_per_core, load_level_before, settings)
    figures = [(load_level, f"{reading.load_per_core:.1f} load per core")]
    memory = list(_memory_figures(reading, settings))
    figures += [*_cpu_figures(reading, settings), *memory, *_disk_figures(reading, settings)]
    red = [figure for level, figure in figures if level == LEVEL_RED]
    amber = [figure for level, figure in figures if level == LEVEL_AMBER]
    return Classification(
        level=_level(amber=bool(amber), red=bool(red)),
        cause=", ".join(red + amber),
        red_cause=", ".join(red),
        load_level=load_level,
        memory_level=max(level for level, _ in memory),
    )


def _load_level(load: float, before: Level.ValueType, settings: LoadSettings) -> Level.ValueType:
    # Hysteresis: the threshold for leaving a level is lower than that for entering it, so that a
    # load near the threshold does not make the gate flap.
    red = settings.red_load_per_core_until if before == LEVEL_RED else settings.red_load_per_core
    amber = (
        settings.amber_load_per_core_until
        if before >= LEVEL_AMBER
        else settings.amber_load_per_core
    )
    return _level(amber=load > amber, red=load > red)


def _cpu_figures(reading: Reading, settings: LoadSettings) -> Iterator[_Finding]:
    if reading.HasField("cpu_pressure"):
        cpu = reading.cpu_pressure
        level = _level(
            amber=cpu >= settings.amber_cpu_pressure, red=cpu >= settings.red_cpu_pressure
        )
        yield level, f"{cpu:.0f}% CPU pressure"


def _memory_figures(reading: Reading, settings: LoadSettings) -> Iterator[_Finding]:
    full, some = reading.memory_pressure_full, reading.memory_pressure
    if reading.HasField("memory_pressure_full") and full >= settings.red_memory_pressure_full:
        yield LEVEL_RED, f"{full:.0f}% full memory pressure"
    elif reading.HasField("memory_pressure") and some >= settings.amber_memory_pressure:
        yield LEVEL_AMBER, f"{some:.0f}% memory pressure"

    kernel = reading.kernel_memory_level
    yield kernel, f"{'critical' if kernel == LEVEL_RED else 'high'} memory pressure"

    available, total = reading.memory_available_bytes, reading.memory_total_bytes
    percent = 100 * available / total
    level = _level(
        amber=percent < settings.amber_available_percent,
        red=percent < settings.red_available_percent,
    )
    yield level, f"{format_size(available)} of {format_size(total)} memory available"


def _disk_figures(reading: Reading, settings: LoadSettings) -> Iterator[_Finding]:
    if reading.disk_free_bytes < settings.min_free_disk:
        place = f" at {reading.disk_path}" if reading.disk_path else ""
        yield LEVEL_RED, f"{format_size(reading.disk_free_bytes)} of disk free{place}"


def _level(*, amber: bool, red: bool) -> Level.ValueType:
    return LEVEL_RED if red else LEVEL_AMBER if amber else LEVEL_GREEN
