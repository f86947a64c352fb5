"""How much memory a task is booked at, and how much a machine has left to book."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.units import GIB, MIB, TIB
from shiftboss_scheduler.decide.model import SHELL, Basis, MachineState, Policy, Room, Shape

PEAKS_KEPT = 5
# A runner may report any peak, and a booking must fit in the database's integers.
_LARGEST_BOOKING = 1024 * TIB


@dataclass(frozen=True)
class Likeness:
    """The key by which tasks share memory estimates.

    Tasks are alike if they have the same project and agent. Commands must also be the same apart
    from numbers.
    """

    project: str
    agent: str
    program: str = ""
    command: str = ""

    @classmethod
    def of(cls, task: Task) -> "Likeness":
        if task.agent != SHELL:
            return cls(task.project, task.agent)
        words = re.sub(r"\d+", "0", task.prompt).split()
        program = next((word for word in words if "=" not in word), "")
        return cls(task.project, task.agent, _digest(program), _digest(" ".join(words)))

    @classmethod
    def from_key(cls, key: str) -> "Likeness":
        return cls(*key.split("/"))

    @property
    def key(self) -> str:
        return self.family_key + self.command

    @property
    def family_key(self) -> str:
        """The key shared by all commands that run the same program. It is a prefix of `key`."""
        return f"{self.project}/{self.agent}/{self.program}/"


def estimate(
    likeness: Likeness, peaks: Mapping[str, Sequence[int]], policy: Policy
) -> tuple[int, Basis]:
    """Return the booking of a task that declares none."""
    if own := peaks.get(likeness.key):
        return _rounded(max(own)), Basis.LEARNED
    # `make test` says little about `make lint`, so the family's peaks can only raise the default.
    default = policy.settings.memory_for(likeness.agent)
    relatives = _rounded(max(peaks.get(likeness.family_key) or [0]))
    return (relatives, Basis.LEARNED) if relatives > default else (default, Basis.DEFAULT)


def booked_at(shape: Shape, amount: int, basis: Basis) -> Shape:
    return replace(shape, booking=min(amount, shape.memory_limit or _LARGEST_BOOKING), basis=basis)


def booking(shape: Shape, policy: Policy) -> int:
    """Return the memory to book. With the load gate off, a default booking counts as 0."""
    return shape.booking if policy.gated or shape.basis != Basis.DEFAULT else 0


def fits(shape: Shape, machine: MachineState, policy: Policy) -> bool:
    wanted = booking(shape, policy)
    free = room(machine, policy) if wanted else None
    if free is None or wanted <= free.spare:
        return True
    return not machine.running and is_attainable(shape, free)


def is_attainable(shape: Shape, free: Room) -> bool:
    # An estimate can be wrong, so one that can never be met only makes the task run alone.
    return shape.booking <= free.reachable or (shape.basis != Basis.DECLARED and free.reachable > 0)


def room(machine: MachineState, policy: Policy) -> Room | None:
    if machine.reading is None:
        return None
    if (terms := (policy.gated, policy.amber_available_percent)) not in machine.rooms:
        machine.rooms[terms] = _room(machine, machine.reading, policy)
    return machine.rooms[terms]


def _room(machine: MachineState, reading: Reading, policy: Policy) -> Room:
    total, used = reading.memory_total_bytes, machine.loads
    amber_line = int(total * policy.amber_available_percent / 100)
    # Add back the memory of the tasks in the reading, and subtract that of the current runs. So a
    # run that has ended since the reading frees its memory at once, and memory that a run already
    # uses is not counted again as booked.
    empty = min(total, reading.memory_available_bytes + sum(t.memory_bytes for t in used.values()))
    held = {True: 0, False: 0}
    for occupant in machine.occupants:
        load = used.get(str(occupant.waiter.task_id))
        taken = load.memory_bytes if load else 0
        held[occupant.frozen] += max(taken, booking(occupant.shape, policy))
    reachable = empty - amber_line - held[True]
    return Room(total - amber_line, reachable, reachable - held[False], amber_line)


def _rounded(peak: int) -> int:
    """Round up a little, so that near-equal peaks share a lane."""
    step = 8 * MIB if peak < GIB else 64 * MIB
    return -(-peak // step) * step


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
