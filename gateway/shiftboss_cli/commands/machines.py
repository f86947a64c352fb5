import click
import grpc

from shiftboss.access.v1.invitations_pb2 import RevokeMachineRequest
from shiftboss.access.v1.invitations_pb2_grpc import InvitationServiceStub
from shiftboss.scheduler.v1.machines_pb2 import (
    DeleteMachineRequest,
    ListMachinesRequest,
    ListMachinesResponse,
    Machine,
)
from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import age, print_json, remark
from shiftboss_cli.render.pools import report_pool_problems
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import FailedPrecondition


@subcommand("list", "shiftboss machines", "shiftboss machines list --json")
@pass_client
def list_machines(client: Client) -> None:
    """List the machines, with their slots and what they offer to --needs."""
    found = pages(client.machines.ListMachines, ListMachinesRequest())
    machines = [machine for page in found for machine in page.machines]
    if wants_json():
        print_json(ListMachinesResponse(machines=machines))
    elif not machines:
        remark("No machine has connected yet; `shiftboss up -d` starts this one's runner.")
    else:
        headers = ["MACHINE", "STATE", "SLOTS TAKEN", "VERSION", "CAPABILITIES"]
        print_table(headers, [*map(_row, machines)], cut=["MACHINE"], wrap="CAPABILITIES")
        report_pool_problems(machines)
        for machine in machines:
            problem = sandboxing.problem_on(machine)
            if problem and machine.connected and sandboxing.is_enabled_on(machine):
                remark(f"No sandbox can be made on {machine.name}: {problem}.")


@subcommand("remove", "shiftboss machines remove mini")
@click.argument("name", type=TEXT)
@pass_client
def remove(client: Client, name: str) -> None:
    """Shut a machine out at once, with the log-in that it joined with. Its runs are lost."""
    if client.membership and client.membership.machine == name:
        raise FailedPrecondition(
            f"{name} is this machine, whose log-in would end halfway; run this on another."
        )
    try:
        client.machines.DeleteMachine(DeleteMachineRequest(name=name))
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND or not _revoke(client, name):
            raise
    if wants_json():
        click.echo("{}")
    else:
        remark(f"{name} is removed, and its credential revoked.")


command = command_group(
    "machines",
    "List the machines of the fleet, or remove one.",
    list_machines,
    remove,
    default=list_machines,
)


def _revoke(client: Client, name: str) -> bool:
    """Revoke a machine's tokens, and return whether it had any.

    This covers a machine that joined but never connected, which the scheduler does not know.
    """
    stub = InvitationServiceStub(client.channel("access"))
    return bool(stub.RevokeMachine(RevokeMachineRequest(machine=name)).token_ids)


def _row(machine: Machine) -> list[str | Cell]:
    return [
        machine.name,
        _state(machine),
        f"{machine.running_count} of {machine.max_running}",
        machine.version,
        ", ".join(machine.capabilities),
    ]


def _state(machine: Machine) -> Cell:
    kind = (" pool" + ", spill" * machine.spill) * machine.pool
    if machine.connected:
        word, colour = ("drained", "yellow") if machine.drained else ("connected", "green")
        return Cell(word + kind, colour)
    if machine.problem:
        return Cell(f"unusable{kind}", "red")
    word = "lost" if machine.lost else "asleep" if machine.sleeps else "away"
    since = f" for {age(machine.away_time)}" if machine.HasField("away_time") else ""
    return Cell(
        word + since + ", drained" * machine.drained, "yellow" if word == "asleep" else "red"
    )
