"""What is known of one machine, and how a reading changes it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from shiftboss.load.v1.load_pb2 import LEVEL_GREEN, LEVEL_RED, Level, Reading
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_load.levels import classify
from shiftboss_load.settings import LoadSettings


@dataclass(frozen=True)
class LastRed:
    time: datetime
    cause: str


@dataclass(frozen=True)
class Machine:
    reading: Reading  # The latest reading, with the gate that was last sent to watchers.
    load_level: Level.ValueType
    last_red: LastRed | None
    red_for: timedelta  # How long the machine has been observed to be red without a break.

    @property
    def name(self) -> str:
        return self.reading.machine

    @property
    def reported_at(self) -> datetime:
        return from_timestamp(self.reading.create_time)

    @property
    def is_red(self) -> bool:
        return self.reading.level == LEVEL_RED


def after_reading(
    before: Machine | None,
    name: str,
    figures: Reading,
    now: datetime,
    awake_since_last: timedelta,
    settings: LoadSettings,
) -> Machine:
    """Return the machine's state after these figures. Its reading has no gate yet."""
    result = classify(figures, before.load_level if before else LEVEL_GREEN, settings)
    reading = Reading(
        machine=name,
        create_time=to_timestamp(now),
        level=result.level,
        cause=result.cause,
        memory_level=result.memory_level,
    )
    reading.MergeFrom(figures)

    last_red = before.last_red if before else None
    red_for = timedelta(0)
    if result.level == LEVEL_RED:
        last_red = LastRed(now, result.red_cause)
        if before and before.is_red:
            gap = now - before.reported_at
            # Count only observed time: not while the machine was stale or the server was asleep.
            seen = timedelta(0) if gap >= settings.stale_after else awake_since_last
            red_for = before.red_for + seen
    elif last_red and last_red.time > now:
        # The clock was set back, which must not make the settling any longer.
        last_red = LastRed(now, last_red.cause)
    return Machine(reading, result.load_level, last_red, red_for)


def alert_text(machine: Machine, settings: LoadSettings) -> str | None:
    """Return the alert's text if the machine has been red for too long, else None."""
    too_long = machine.is_red and machine.red_for >= settings.alert_after
    if not (settings.enabled and too_long and machine.last_red):
        return None
    lasted = format_duration(machine.red_for)
    return f"{machine.name} has been red for {lasted}: {machine.last_red.cause}"
