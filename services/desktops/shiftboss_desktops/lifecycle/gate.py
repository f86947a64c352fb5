"""Follows the load service's start gate for this machine."""

from collections.abc import Callable
from datetime import datetime

from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss_common.rpc.links import Link
from shiftboss_common.times import from_timestamp


class StartGate:
    def __init__(self, load: Link, machine: str) -> None:
        self._stub = load_pb2_grpc.LoadServiceStub(load.channel)
        self._machine = machine
        self._gate: load_pb2.Gate | None = None
        # The cause at the gate's last change of state. Updating it with each reading would write an
        # event for every queued desktop.
        self._cause = ""

    def refusal(self, now: datetime) -> str:
        """Return why nothing may start, or "" if the gate is open."""
        name, gate = self._machine, self._gate
        if gate is None:
            return f"{name} has not reported its load yet"
        # Staleness is checked here too, since a load service that is down cannot report it.
        overdue = gate.HasField("stale_time") and now >= from_timestamp(gate.stale_time)
        if overdue or gate.state == load_pb2.GATE_STATE_STALE:
            return f"{name} has stopped reporting its load"
        if gate.state == load_pb2.GATE_STATE_RED:
            return f"{name} has gone red ({self._cause})"
        if gate.state == load_pb2.GATE_STATE_SETTLING:
            return f"{name} is settling after red ({self._cause})"
        return ""

    async def follow(self, now: Callable[[], datetime], on_change: Callable[[], None]) -> None:
        async for batch in self._stub.WatchReadings(load_pb2.WatchReadingsRequest()):
            before = self.refusal(now())
            for gate in (r.gate for r in batch.readings if r.machine == self._machine):
                if self._gate is None or gate.state != self._gate.state:
                    self._cause = gate.cause
                self._gate = gate
            if self.refusal(now()) != before:
                on_change()
