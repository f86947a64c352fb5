import os

import click

from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.errors import FailedPrecondition


@subcommand("attach", "shiftboss attach 12", "shiftboss attach 12 --after-turn --keep-paused")
@click.argument("id", type=TEXT)
@click.option("--after-turn", is_flag=True, help="Let a running agent finish its turn first.")
@click.option("--keep-paused", is_flag=True, help="Leave the task paused afterwards.")
@click.option(
    "--no-sandbox", is_flag=True, help="Run the agent as you, outside the task's sandbox."
)
@pass_client
def command(client: Client, id: str, after_turn: bool, keep_paused: bool, no_sandbox: bool) -> None:
    """Take a task over in its agent's own terminal interface.

    The task is paused until you quit the agent, and what was said joins its conversation. The
    agent opens in the task's worktree and sandbox, if it has them.
    """
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.actions.taking_over import take_over

    task = get_task(client, id)
    if not (os.isatty(0) and os.isatty(1)):
        raise FailedPrecondition(
            "Taking a task over needs a terminal; from a script, use"
            f" `shiftboss send {task.id}` instead."
        )
    task = take_over(
        client, task, after_turn=after_turn, keep_paused=keep_paused, no_sandbox=no_sandbox
    )
    if wants_json():
        print_json(task)
