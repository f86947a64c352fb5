import sys

import click

from shiftboss_cli.args.options import TEXT, pass_client, subcommand
from shiftboss_client import Client
from shiftboss_client.tasks import get_task


@subcommand("exec", "shiftboss exec 3 -- npm test", "shiftboss exec 3")
@click.argument("id", type=TEXT)
@click.argument("words", nargs=-1, metavar="[-- COMMAND]")
@click.option("--no-sandbox", is_flag=True, help="Run it as you, outside the task's sandbox.")
@pass_client
def command(client: Client, id: str, words: tuple[str, ...], no_sandbox: bool) -> None:
    """Run a command, or your shell, in a task's worktree.

    It has the task's environment, SHIFTBOSS_PORT and sandbox, and its exit status is passed on.
    Until it ends, the task does not run again, and cannot be merged, archived or deleted.
    """
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.actions.executing import execute

    sys.exit(execute(client, get_task(client, id), words, no_sandbox=no_sandbox))
