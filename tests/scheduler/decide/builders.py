"""Short ways to write the states that decisions are made from."""

from datetime import UTC, datetime, timedelta

from shiftboss.load.v1 import load_pb2
from shiftboss.scheduler.v1.task_pb2 import WaitCode
from shiftboss_common.text.units import GIB
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.decide.model import (
    Basis,
    MachineState,
    Occupant,
    Policy,
    Shape,
    Waiter,
    World,
)
from shiftboss_scheduler.decide.plan import plan
from shiftboss_scheduler.settings import SchedulerSettings

NOW = datetime(2026, 3, 2, 22, 0, tzinfo=UTC)


def ago(**length):
    return NOW - timedelta(**length)


def declared(gibibytes, **fields):
    return Shape(booking=int(gibibytes * GIB), basis=Basis.DECLARED, **fields)


def a_reading(available=10, *, used=None, growing=(), taken=NOW, **fields):
    """Ten GiB in all, so the amber line is at one. `used` is in GiB by task id."""
    loads = [
        {
            "task": str(id),
            "memory_bytes": int(size * GIB),
            "memory_growth_bytes": GIB * (id in growing),
        }
        for id, size in (used or {}).items()
    ]
    gate = {
        "state": load_pb2.GATE_STATE_OPEN,
        "stale_time": to_timestamp(taken + timedelta(minutes=1)),
    }
    return load_pb2.Reading(
        **{"level": load_pb2.LEVEL_GREEN, "gate": gate, **fields},
        create_time=to_timestamp(taken),
        memory_total_bytes=10 * GIB,
        memory_available_bytes=int(available * GIB),
        tasks=loads,
    )


def on(id, shape=None, *, started=NOW, **fields):
    return Occupant(Waiter(id, started), shape or Shape(), started, **fields)


def a_machine(*occupants, name="laptop", slots=8, **fields):
    return MachineState(name, slots, occupants=occupants, **{"reading": a_reading(), **fields})


def a_world(*machines, gated=True, settings=None, **fields):
    policy = Policy(SchedulerSettings(**settings or {}), gated)
    return World(NOW, policy, machines or [a_machine()], **fields)


def decide(world, *queue):
    """Plan for tasks 1, 2, 3…, each a shape or (shape, queue time). Return each one's fate."""
    entries = [entry if isinstance(entry, tuple) else (entry, NOW) for entry in queue]
    lanes = {}
    for id, (shape, since) in sorted(enumerate(entries, start=1), key=lambda pair: pair[1][1]):
        lanes.setdefault(shape, []).append(Waiter(id, since))
    decided = plan(lanes, world)
    started = {start.waiter.task_id for start in decided.starts}
    return [
        "START" if id in started else WaitCode.Name(decided.waits[shape].code)[10:]
        for id, (shape, _) in enumerate(entries, start=1)
    ]
