"""The gRPC servicer for machines."""

from collections.abc import Awaitable, Callable

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import machines_pb2 as pb
from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceServicer
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import membership
from shiftboss_scheduler.change.idempotency import Once, once
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import machine_named

Revoke = Callable[[str], Awaitable[None]]


class MachinesServicer(MachineServiceServicer):
    def __init__(self, dispatcher: Dispatcher, revoke: Revoke | None) -> None:
        self._dispatcher = dispatcher
        self._revoke = revoke

    async def ListMachines(
        self, request: pb.ListMachinesRequest, context: Context
    ) -> pb.ListMachinesResponse:
        size = requests.page_size(request.page_size)
        [past] = requests.read_page_token(request.page_token, [str]) or [""]
        machines = [m for m in await self._dispatcher.read(described_machines) if m.name > past]
        more = requests.write_page_token([machines[size - 1].name]) if machines[size:] else ""
        return pb.ListMachinesResponse(machines=machines[:size], next_page_token=more)

    async def GetMachine(self, request: pb.GetMachineRequest, context: Context) -> pb.Machine:
        return await self._dispatcher.read(lambda tx: _machine(tx, request.name))

    async def DrainMachine(self, request: pb.DrainMachineRequest, context: Context) -> pb.Machine:
        return await self._dispatcher.change_then(
            once(lambda tx: membership.drain(tx, request.name, move=request.move)),
            lambda tx, _: _machine(tx, request.name),
        )

    async def UndrainMachine(
        self, request: pb.UndrainMachineRequest, context: Context
    ) -> pb.Machine:
        return await self._dispatcher.change_then(
            lambda tx: membership.undrain(tx, request.name),
            lambda tx, _: _machine(tx, request.name),
        )

    async def DeleteMachine(self, request: pb.DeleteMachineRequest, context: Context) -> Empty:
        if await self._dispatcher.read(Once().is_done):
            return Empty()
        await self._dispatcher.read(lambda tx: membership.check_removable(tx, request.name))
        if self._revoke:  # Revoke the token first, or the runner would reconnect at once.
            await self._revoke(request.name)
        await self._dispatcher.change(once(lambda tx: membership.remove(tx, request.name)))
        return Empty()


def _machine(tx: Transaction, name: str) -> pb.Machine:
    machine_named(tx.machines, name)
    return next(machine for machine in described_machines(tx) if machine.name == name)


def described_machines(tx: Transaction) -> list[pb.Machine]:
    machines = []
    for state in tx.world().machines:
        entry = tx.machines[state.name]
        machine = pb.Machine(connected=state.connected, running_count=len(state.running))
        machine.MergeFrom(entry.machine)
        if state.reading:
            machine.level, machine.level_cause = state.reading.level, state.reading.cause
        if entry.trouble and entry.trouble.problem:
            machine.connected, machine.problem = False, entry.trouble.problem
        if entry.absence:
            machine.away_time.CopyFrom(to_timestamp(entry.absence.time))
        machines.append(machine)
    return machines
