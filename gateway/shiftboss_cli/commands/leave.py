import json
import time

import click

from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.membership import ConnectionStatus
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.remote import Remote


@subcommand("leave", "shiftboss leave")
@pass_client
def command(client: Client) -> None:
    """Stop the runner and forget the server that this machine joined.

    `up` then starts a server of its own again. Worktrees and branches stay.
    """
    from shiftboss_runner.output.spool import SPOOLS

    home = client.home
    if not (server := Remote.read(home.membership)):
        raise FailedPrecondition("This machine has joined no server, so it has none to leave.")
    if running := processes.running_tasks(home):
        raise FailedPrecondition(
            f"This machine is still running {tasks_named(running)}; wait for that, or end it with"
            " `shiftboss down --force`."
        )
    processes.stop_supervisor(home)
    processes.stop(home, processes.RUNNER)
    # Move the spool aside, or the next server would mistake these runs for its own.
    if any((spools := home.path / SPOOLS).glob("*/")):
        kept = spools.rename(f"{spools}-{time.strftime('%Y%m%dT%H%M%S')}")
        remark(f"The output that the server never got is in {kept}.")
    home.membership.unlink()
    ConnectionStatus.forget(home)
    if wants_json():
        click.echo(json.dumps({"server": server.address, "machine": server.machine}))
        return
    remark(
        f"This machine has left {server.address}. To free its name and void its credential there:"
        f" shiftboss machines remove {server.machine}"
    )
