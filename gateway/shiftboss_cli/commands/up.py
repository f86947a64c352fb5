import click

from shiftboss_cli.args.options import PORT, listen_option, pass_client, subcommand, wants_json
from shiftboss_cli.daemon import joined, processes, startup
from shiftboss_cli.daemon.container_init import fork_if_pid_1
from shiftboss_cli.daemon.membership import check_standalone
from shiftboss_cli.daemon.processes import RUNNER, SERVER, Flags, holder
from shiftboss_cli.daemon.restarts import Order
from shiftboss_cli.render.output import remark, styled
from shiftboss_client import Client
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.remote import Remote


@subcommand(
    "up",
    "shiftboss up -d",
    "shiftboss up -d --listen 0.0.0.0",
    "shiftboss up --port 0 --http-port 0",
)
@click.option("-d", "--detach", is_flag=True, help="Go on in the background.")
@click.option("--port", type=PORT, help="The gRPC port; 0 picks a free one. Default: 7420.")
@click.option("--http-port", type=PORT, help="The HTTP port; 0 picks a free one. Default: 7421.")
@listen_option
@pass_client
def command(
    client: Client, detach: bool, port: int | None, http_port: int | None, listen: str | None
) -> None:
    """Start the server and this machine's runner, or whichever is missing.

    What runs in the background is restarted if it crashes. On a machine that has joined another's
    server, it starts only the runner.
    """
    fork_if_pid_1()
    home, as_json = client.home, wants_json()
    home.create()
    if (server := Remote.read(home.membership)) and listen is None:
        joined.start(client, server, detach=detach)
        return
    check_standalone(home)
    # During a restart, the server's parts would appear to be missing.
    if holder(home, SERVER) and Order.read(home, SERVER):
        raise FailedPrecondition("The server is restarting; wait a moment, and try again.")
    missing = processes.unclaimed(home, client.apart)
    if listen and (holder(home, SERVER) or not missing):
        raise FailedPrecondition(
            "The server is up already, and cannot change where it listens; run `shiftboss down`"
            " first."
        )
    if not missing and holder(home, RUNNER) and not processes.start_supervisor(home):
        startup.report_missing_parts(client)
        raise processes.already_running(home, SERVER if holder(home, SERVER) else RUNNER)
    if holder(home, SERVER) or not missing:
        if (port, http_port) != (None, None):
            remark("The server is up already, and keeps its ports.")
        for part in missing:  # It ran in its own process, so the server does not include it.
            processes.start_if_missing(home, part)
        _start_runner(client, as_json)
    elif detach:
        arguments = Flags(port, http_port, listen).arguments()
        with processes.stop_on_failure(home, SERVER):
            if started := processes.start_if_missing(home, SERVER, arguments):
                processes.start_if_missing(home, RUNNER)
        if arguments and not started:  # The supervisor started it first, with the previous flags.
            raise processes.already_running(home, SERVER)
        _start_runner(client, as_json)
    else:
        from shiftboss_cli.daemon.serve.hosting import host

        def on_ready() -> None:
            _start_runner(client, as_json)
            remark("Ctrl-C stops it. Use another terminal for commands, or `up -d` next time.")

        host(home, SERVER, Flags(port, http_port, listen, owns_runner=True), on_ready=on_ready)


def _start_runner(client: Client, as_json: bool) -> None:
    processes.start_if_missing(client.home, RUNNER)
    startup.await_runner(client)
    endpoints = Endpoints.read(client.home)
    if as_json:
        click.echo(endpoints.to_json())
    else:
        facts = {
            "gRPC": endpoints.grpc,
            "HTTP": endpoints.http,
            "TLS ": endpoints.listen,
            "Home": str(client.home.path),
        }
        lines = (f"  {label}  {value}" for label, value in facts.items() if value)
        click.echo(styled("\n".join(["Shiftboss is up.", *lines])))
    startup.report_problems(client)
