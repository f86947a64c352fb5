"""The fleet's in-memory state: which machines are connected, and their latest readings."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_common.clock import Clock
from shiftboss_common.errors import NotFound
from shiftboss_common.loops import Signal
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_scheduler.decide.model import Trouble
from shiftboss_scheduler.fleet.connection import Line


@dataclass(frozen=True)
class Absence:
    time: datetime
    # A machine's loss is timed from this, so that the server's own sleep does not count.
    awake_seconds: float


@dataclass(frozen=True)
class Member:
    machine: Machine
    boot_id: str = ""
    line: Line | None = None  # Set while the machine may be given new runs.
    absence: Absence | None = None
    trouble: Trouble | None = None  # Set for a Kubernetes pool that is in the settings.
    # The runner wants no new run, but still takes orders and repository operations.
    restarting: bool = False


def member_named(members: Mapping[str, Member], name: str) -> Member:
    if name not in members:
        way_out = suggestion(name, members) if members else "start its runner."
        raise NotFound(
            f'There is no machine "{one_line(name, 70)}"; {way_out}', reason="MACHINE_UNKNOWN"
        )
    return members[name]


def own_name(members: Mapping[str, Member]) -> str:
    """Return the name of the server's own machine, or "" until its runner has said hello."""
    return next((name for name, member in members.items() if member.machine.own), "")


class Fleet:
    """All the machines, with their connections and readings.

    Database threads read `machines` and `readings`, so both are replaced and never mutated.
    """

    def __init__(self, remembered: Iterable[Machine], clock: Clock) -> None:
        self._clock = clock
        self.members: Mapping[str, Member] = {}
        self.readings: Mapping[str, Reading] = {}
        self.changed = Signal()
        self._lines: dict[str, Line] = {}
        self._tasks_waiting: bool | None = None
        self.note({machine.name: machine for machine in remembered})

    def note(self, records: Mapping[str, Machine | None]) -> None:
        """Apply the machine records that a transaction saved. None means a removed machine."""
        members = dict(self.members)
        for name, machine in records.items():
            if machine is not None:
                known = members.get(name) or Member(machine, absence=self._absence())
                members[name] = replace(known, machine=machine)
            elif members.pop(name, None) and name in self._lines:
                self._lines[name].close()
        self._replace(members)

    @contextlib.contextmanager
    def line_to(self, name: str) -> Iterator[Line]:
        """Register a machine's connection for the block.

        A newer connection replaces an older one, whose stream may have died unnoticed.
        """
        if former := self._lines.get(name):
            former.close()
        line = self._lines[name] = Line()
        try:
            yield line
        finally:
            line.close()
            if self._lines.get(name) is line:
                del self._lines[name]
            if name in self.members and self.members[name].line is line:
                self.withdraw(name)

    def admit(
        self,
        name: str,
        boot_id: str,
        line: Line,
        trouble: Trouble | None = None,
        *,
        restarting: bool = False,
    ) -> None:
        """Let a machine be given runs."""
        if (member := self.members.get(name)) and not line.closed:
            admitted = Member(member.machine, boot_id, line, trouble=trouble, restarting=restarting)
            self._replace({**self.members, name: admitted})
            self._tasks_waiting = None

    def note_trouble(self, name: str, trouble: Trouble) -> None:
        if member := self.members.get(name):
            self._replace({**self.members, name: replace(member, trouble=trouble)})

    def withdraw(self, name: str) -> None:
        if (member := self.members.get(name)) and member.line:
            self._replace({**self.members, name: Member(member.machine, absence=self._absence())})

    def open_line(self, name: str) -> Line | None:
        member = self.members.get(name or own_name(self.members))
        return member.line if member and member.line and not member.line.closed else None

    def is_calling(self, name: str) -> bool:
        """Return whether a stream is open, even if a full disk keeps its hello unrecorded."""
        return name in self._lines and not self._lines[name].closed

    def send(self, name: str, orders: ConnectResponse) -> None:
        """Send orders to a machine. If it is disconnected, they are resent at its next hello."""
        if line := self._lines.get(name):
            line.outbox.put_nowait(orders)

    def tell_waiting(self, waiting: bool) -> None:
        """Let each runner know whether to keep its machine awake for the queue."""
        if waiting != self._tasks_waiting:
            self._tasks_waiting = waiting
            for member in self.members.values():
                if member.line:
                    member.line.tell_waiting(waiting)

    def note_readings(self, readings: Iterable[Reading]) -> None:
        self.readings = {**self.readings, **{reading.machine: reading for reading in readings}}

    def _absence(self) -> Absence:
        return Absence(self._clock.now(), self._clock.awake_seconds())

    def _replace(self, members: Mapping[str, Member]) -> None:
        self.members = dict(sorted(members.items()))
        self.changed.fire()
