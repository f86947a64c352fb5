import click

from shiftboss.scheduler.v1.scheduler_pb2 import MoveTaskRequest
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import full_stop, print_json, remark
from shiftboss_cli.render.tasks import describe_move, describe_status
from shiftboss_client import Client


@subcommand("move", "shiftboss move 12 mini", "shiftboss move 12 mini --after-turn")
@click.argument("id", type=TEXT)
@click.argument("machine", type=TEXT)
@click.option("--after-turn", is_flag=True, help="Let a running agent finish its turn first.")
@pass_client
def command(client: Client, id: str, machine: str, after_turn: bool) -> None:
    """Have a task go on on another machine.

    An agent takes along its branch, what it has not committed, and its stored conversation. A task
    that has not begun is only pinned there. A running command cannot move.
    """
    request = MoveTaskRequest(id=id, machine=machine, after_turn=after_turn)
    task = client.scheduler.MoveTask(request)
    if wants_json():
        print_json(task)
    elif text := describe_move(task):
        remark(f"Task {task.id} is {text}; `shiftboss show {task.id}` tells how that goes.")
    else:
        remark(full_stop(f"Task {task.id} is pinned to {machine}, and {describe_status(task)}"))
