import click

from shiftboss.scheduler.v1.machines_pb2 import UndrainMachineRequest
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client


@subcommand("undrain", "shiftboss undrain mini")
@click.argument("machine", type=TEXT)
@pass_client
def command(client: Client, machine: str) -> None:
    """Let tasks start on a drained machine again."""
    opened = client.machines.UndrainMachine(UndrainMachineRequest(name=machine))
    if wants_json():
        print_json(opened)
    else:
        remark(f"Tasks can start on {opened.name} again.")
