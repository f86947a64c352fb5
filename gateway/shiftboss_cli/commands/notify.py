import json
from dataclasses import asdict

import click

from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_common.text.plain import one_line, suggestion

_RESULTS = {True: Cell("delivered", "green"), False: Cell("failed", "red")}


@subcommand("test", "shiftboss notify test", "shiftboss notify test phone")
@click.argument("name", type=TEXT, required=False)
@pass_client
def test(client: Client, name: str | None) -> None:
    """Send a test to each target in config.toml, or to the one named.

    Shiftboss need not be up. If it is, it takes up a change of config.toml at its next start.
    """
    from shiftboss_cli.daemon.serve.config import dashboard_address, load_config
    from shiftboss_cli.daemon.serve.notifications import send_tests

    config = load_config(client.home)
    targets = config.notifications
    if not targets:
        raise FailedPrecondition(
            "There is nowhere to send notifications; add a [notifications.NAME] table with a url"
            f" or a command to {client.home.config}."
        )
    if name is not None and name not in targets:
        raise NotFound(f'There is no target "{one_line(name, 70)}"; {suggestion(name, targets)}')
    chosen = targets if name is None else {name: targets[name]}
    results = send_tests(chosen, dashboard_address(client.home, config))
    if wants_json():
        click.echo(json.dumps({"targets": [asdict(result) for result in results]}, indent=2))
    else:
        rows = [(result.name, _RESULTS[result.delivered], result.detail) for result in results]
        print_table(["TARGET", "RESULT", "DETAIL"], rows, wrap="DETAIL")
    if not all(result.delivered for result in results):
        raise click.exceptions.Exit(1)


command = command_group("notify", "Try the targets that notifications go to.", test)
