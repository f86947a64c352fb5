"""Decides whether a machine may start work."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

from shiftboss.load.v1.load_pb2 import (
    GATE_STATE_OPEN,
    GATE_STATE_RED,
    GATE_STATE_SETTLING,
    GATE_STATE_STALE,
    Gate,
    Reading,
)
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_load.machine import Machine
from shiftboss_load.settings import LoadSettings


def gate_at(now: datetime, machine: Machine, settings: LoadSettings) -> Gate:
    if not settings.enabled:
        return Gate(state=GATE_STATE_OPEN)
    stale_time = machine.reported_at + settings.stale_after
    gate = Gate(state=GATE_STATE_OPEN, stale_time=to_timestamp(stale_time))
    red = machine.last_red
    if now >= stale_time:
        gate.state = GATE_STATE_STALE
        silence = format_duration(now - machine.reported_at)
        gate.reason = f"{machine.name} has sent no reading for {silence}"
    elif red and machine.is_red:
        gate.state, gate.cause = GATE_STATE_RED, red.cause
        gate.reason = f"{machine.name} is red: {red.cause}"
    elif red and now < (open_time := red.time + settings.settle):
        gate.state, gate.cause = GATE_STATE_SETTLING, red.cause
        gate.open_time.CopyFrom(to_timestamp(open_time))
        # Rounded up, so that a closed gate never has "0s left".
        left = format_duration(timedelta(seconds=math.ceil((open_time - now).total_seconds())))
        gate.reason = f"{machine.name} is settling after red ({red.cause}): {left} left"
    return gate


def with_gate_at(now: datetime, machine: Machine, settings: LoadSettings) -> Machine:
    reading = Reading()
    reading.CopyFrom(machine.reading)
    reading.gate.CopyFrom(gate_at(now, machine, settings))
    return replace(machine, reading=reading)


def differs(one: Gate, other: Gate) -> bool:
    """Return whether two gates differ by more than the countdown in their reasons."""
    return any(
        getattr(one, field) != getattr(other, field)
        for field in ("state", "open_time", "stale_time")
    )


def next_change(gate: Gate) -> datetime | None:
    """Return when time alone will change a gate, if it ever will."""
    if gate.state == GATE_STATE_STALE:
        return None
    times = [getattr(gate, name) for name in ("open_time", "stale_time") if gate.HasField(name)]
    return min(map(from_timestamp, times), default=None)
