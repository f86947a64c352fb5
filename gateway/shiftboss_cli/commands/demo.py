import json
import os
import shlex
import signal
import time

import click

from shiftboss_cli.actions.browsing import login_link, open_in_browser
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.daemon.processes import SERVER, holder
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.home import TOKEN_VARIABLES

_POLL_SECONDS = 0.2


@subcommand("demo", "shiftboss demo", "shiftboss demo --no-browser")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@pass_client
def command(client: Client, no_browser: bool) -> None:
    """Try the dashboard on sample tasks, with no account and no set-up.

    It runs in a scratch folder, which Ctrl-C removes. The agent is a stand-in that follows a
    script; its edits, commands, checks and merges are real.
    """
    from shiftboss_cli.demo.environment import open_environment
    from shiftboss_cli.demo.sample_tasks import SampleTasks

    # Only record signals. An exception could interrupt start-up or clean-up, and leak a server.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    remark("Starting a Shiftboss in a scratch folder…")
    with open_environment() as environment:
        client.home = environment.home
        client.retrier.stop()  # Nothing restarts this server, and retries would ignore Ctrl-C.
        for name in TOKEN_VARIABLES:
            os.environ.pop(name, None)  # That token is for the user's own Shiftboss.
        if not signals:
            SampleTasks(client, environment.project).queue()
            _invite(client, no_browser)
        while not signals and holder(environment.home, SERVER):
            time.sleep(_POLL_SECONDS)
    remark("The demo has ended, and its folder is removed.")


def _invite(client: Client, no_browser: bool) -> None:
    link, home = login_link(client), str(client.home.path)
    click.echo(json.dumps({"link": link, "home": home}) if wants_json() else link)
    opened = not no_browser and open_in_browser(link)
    remark(
        f"{'Opened it in your browser' if opened else 'Open that link'}; it works once. For"
        f" another, or for any command:\n  SHIFTBOSS_HOME={shlex.quote(home)} shiftboss open\n"
        "The agent is a stand-in that follows a script; its edits and commands are real.\n"
        "Ctrl-C ends the demo and removes all that it made."
    )
