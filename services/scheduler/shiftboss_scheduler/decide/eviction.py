"""Decides which task to evict from a machine that is short of memory in spite of the bookings."""

from dataclasses import dataclass
from datetime import timedelta

from shiftboss.load.v1.load_pb2 import LEVEL_RED, Reading
from shiftboss_common.text.units import MIB
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide.model import MachineState, Mark, Occupant, World
from shiftboss_scheduler.decide.rank import Rank, rank
from shiftboss_scheduler.decide.rules import is_stale

_GROWING_BYTES = MIB
# Pressure is a ten-second average, so it stays red for a while after the cause has gone.
_PRESSURE_LAG = timedelta(seconds=20)


@dataclass(frozen=True)
class Eviction:
    task_id: int
    reason: str


@dataclass(frozen=True)
class Thaw:
    task_id: int


def plan_eviction(machine: MachineState, world: World) -> Eviction | Thaw | None:
    def by_rank(occupant: Occupant) -> Rank:
        return rank(occupant.shape, occupant.waiter, world.now)

    if not machine.connected:
        return None
    if not machine.running:
        # Frozen tasks keep their memory, so the gate might never open unless one of them finishes.
        frozen = [o for o in machine.evicted if not o.going]
        return Thaw(min(frozen, key=by_rank).waiter.task_id) if frozen else None
    reading = machine.reading
    if reading is None or not _needs_eviction(machine, reading, world):
        return None
    helpful = [occupant for occupant in machine.running if _would_help(occupant, machine)]
    if not helpful:
        return None
    lowest = max(helpful, key=by_rank)
    return Eviction(lowest.waiter.task_id, f"{machine.name} is short of memory ({reading.cause})")


def _needs_eviction(machine: MachineState, reading: Reading, world: World) -> bool:
    if not world.policy.gated or reading.memory_level != LEVEL_RED or is_stale(machine, world):
        return False
    if any(occupant.going for occupant in machine.running):
        return False
    amber_line = reading.memory_total_bytes * world.policy.amber_available_percent / 100
    # Evict one task at a time, and the next only on a reading that reflects the last eviction.
    present = {str(occupant.waiter.task_id) for occupant in machine.occupants}
    given_back = sum(load.memory_bytes for id, load in machine.loads.items() if id not in present)
    lag = _PRESSURE_LAG if reading.memory_available_bytes > amber_line else timedelta(0)
    last = machine.marks.get(Mark.EVICTION)
    too_soon = last and last <= world.now and from_timestamp(reading.create_time) <= last + lag
    return not too_soon and given_back < amber_line


def _would_help(occupant: Occupant, machine: MachineState) -> bool:
    if not occupant.is_shell:
        return True
    # Freezing a command frees no memory, and only stops its growth. The last running command would
    # be thawed again at once.
    load = machine.loads.get(str(occupant.waiter.task_id))
    growing = load is not None and load.memory_growth_bytes >= _GROWING_BYTES
    return growing and len(machine.running) > 1
