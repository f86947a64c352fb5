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
from shiftboss_scheduler.fleet.connection import RunnerConnection


@dataclass(frozen=True)
class Absence:
    time: datetime
    # A machine's loss is timed from this, so that the server's own sleep does not count.
    awake_seconds: float


@dataclass(frozen=True)
class MachineEntry:
    machine: Machine
    boot_id: str = ""
    connection: RunnerConnection | None = None  # Set while the machine may be given new runs.
    absence: Absence | None = None
    trouble: Trouble | None = None  # Set for a Kubernetes pool that is in the settings.
    # The runner wants no new run, but still takes orders and repository operations.
    restarting: bool = False


def machine_named(machines: Mapping[str, MachineEntry], name: str) -> MachineEntry:
    if name not in machines:
        way_out = suggestion(name, machines) if machines else "start its runner."
        raise NotFound(
            f'There is no machine "{one_line(name, 70)}"; {way_out}', reason="MACHINE_UNKNOWN"
        )
    return machines[name]


def own_name(machines: Mapping[str, MachineEntry]) -> str:
    """Return the name of the server's own machine, or "" until its runner has said hello."""
    return next((name for name, entry in machines.items() if entry.machine.own), "")


class Fleet:
    """All the machines, with their connections and readings.

    Database threads read `machines` and `readings`, so both are replaced and never mutated.
    """

    def __init__(self, remembered: Iterable[Machine], clock: Clock) -> None:
        self._clock = clock
        self.machines: Mapping[str, MachineEntry] = {}
        self.readings: Mapping[str, Reading] = {}
        self.changed = Signal()
        self._connections: dict[str, RunnerConnection] = {}
        self._tasks_waiting: bool | None = None
        self.apply_records({machine.name: machine for machine in remembered})

    def apply_records(self, records: Mapping[str, Machine | None]) -> None:
        """Apply the machine records that a transaction saved. None means a removed machine."""
        machines = dict(self.machines)
        for name, machine in records.items():
            if machine is not None:
                known = machines.get(name) or MachineEntry(machine, absence=self._absence())
                machines[name] = replace(known, machine=machine)
            elif machines.pop(name, None) and name in self._connections:
                self._connections[name].close()
        self._replace(machines)

    @contextlib.contextmanager
    def register_connection(self, name: str) -> Iterator[RunnerConnection]:
        """Register a machine's connection for the block.

        A newer connection replaces an older one, whose stream may have died unnoticed.
        """
        if former := self._connections.get(name):
            former.close()
        connection = self._connections[name] = RunnerConnection()
        try:
            yield connection
        finally:
            connection.close()
            if self._connections.get(name) is connection:
                del self._connections[name]
            if name in self.machines and self.machines[name].connection is connection:
                self.withdraw(name)

    def admit(
        self,
        name: str,
        boot_id: str,
        connection: RunnerConnection,
        trouble: Trouble | None = None,
        *,
        restarting: bool = False,
    ) -> None:
        """Let a machine be given runs."""
        if (entry := self.machines.get(name)) and not connection.closed:
            admitted = MachineEntry(
                entry.machine, boot_id, connection, trouble=trouble, restarting=restarting
            )
            self._replace({**self.machines, name: admitted})
            self._tasks_waiting = None

    def note_trouble(self, name: str, trouble: Trouble) -> None:
        if entry := self.machines.get(name):
            self._replace({**self.machines, name: replace(entry, trouble=trouble)})

    def withdraw(self, name: str) -> None:
        if (entry := self.machines.get(name)) and entry.connection:
            self._replace(
                {**self.machines, name: MachineEntry(entry.machine, absence=self._absence())}
            )

    def connection_to(self, name: str) -> RunnerConnection | None:
        entry = self.machines.get(name or own_name(self.machines))
        return (
            entry.connection if entry and entry.connection and not entry.connection.closed else None
        )

    def has_open_stream(self, name: str) -> bool:
        """Return whether a stream is open, even if a full disk keeps its hello unrecorded."""
        return name in self._connections and not self._connections[name].closed

    def send(self, name: str, orders: ConnectResponse) -> None:
        """Send orders to a machine. If it is disconnected, they are resent at its next hello."""
        if connection := self._connections.get(name):
            connection.outbox.put_nowait(orders)

    def tell_waiting(self, waiting: bool) -> None:
        """Let each runner know whether to keep its machine awake for the queue."""
        if waiting != self._tasks_waiting:
            self._tasks_waiting = waiting
            for entry in self.machines.values():
                if entry.connection:
                    entry.connection.tell_waiting(waiting)

    def note_readings(self, readings: Iterable[Reading]) -> None:
        self.readings = {**self.readings, **{reading.machine: reading for reading in readings}}

    def _absence(self) -> Absence:
        return Absence(self._clock.now(), self._clock.awake_seconds())

    def _replace(self, machines: Mapping[str, MachineEntry]) -> None:
        self.machines = dict(sorted(machines.items()))
        self.changed.fire()
