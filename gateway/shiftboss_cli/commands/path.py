import json

import click

from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.text.plain import plain


@subcommand("path", 'code "$(shiftboss path 3)"')
@click.argument("id", type=TEXT)
@pass_client
def command(client: Client, id: str) -> None:
    """Print a task's worktree, or its directory if it works in place.

    What you run there runs as you, outside the task's sandbox; `shiftboss exec` runs it inside.
    """
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.actions.worktrees import place_of_work

    path = place_of_work(client, get_task(client, id))
    click.echo(json.dumps({"path": path}) if wants_json() else plain(path))
