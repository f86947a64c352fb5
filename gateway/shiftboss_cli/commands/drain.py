import click

from shiftboss.scheduler.v1.machines_pb2 import DrainMachineRequest
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_common.text.plain import counted


@subcommand("drain", "shiftboss drain mini", "shiftboss drain mini --move")
@click.argument("machine", type=TEXT)
@click.option("--move", is_flag=True, help="Also move its agents, each when its turn ends.")
@pass_client
def command(client: Client, machine: str, move: bool) -> None:
    """Stop new starts on a machine, until `undrain`."""
    drained = client.machines.DrainMachine(DrainMachineRequest(name=machine, move=move))
    if wants_json():
        print_json(drained)
        return
    remark(f"Nothing new starts on {drained.name} until `shiftboss undrain {drained.name}`.")
    if drained.running_count:
        hint = "Agents move as their turns end" if move else "--move would move its agents"
        remark(f"It still runs {counted(drained.running_count, 'task')}. {hint}.")
