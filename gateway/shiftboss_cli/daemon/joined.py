"""Starts the runner of a machine that has joined a server, and reports whether it connected."""

import time

import click

from shiftboss_cli.args.options import wants_json
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.membership import ConnectionStatus, State
from shiftboss_cli.daemon.processes import RUNNER, Flags, holder
from shiftboss_cli.render.output import remark, styled
from shiftboss_client import Client
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Remote

_SETTLE_SECONDS = 10
_POLL_SECONDS = 0.02


def start(client: Client, server: Remote, *, detach: bool) -> None:
    home, as_json = client.home, wants_json()
    if holder(home, RUNNER):
        if processes.start_supervisor(home):
            _report_connection(home, server, as_json)
            return
        raise processes.already_running(home, RUNNER)
    ConnectionStatus.forget(home)
    if detach:
        with processes.stop_on_failure(home, RUNNER):
            processes.start_if_missing(home, RUNNER)
            _report_connection(home, server, as_json)
        return
    from shiftboss_cli.daemon.serve.hosting import host

    def on_ready() -> None:
        _report_connection(home, server, as_json)
        remark("Ctrl-C stops it. Use another terminal for commands, or `join -d` next time.")

    host(home, RUNNER, Flags(), on_ready=on_ready)
    if (status := ConnectionStatus.read(home)).state == State.REMOVED:
        raise FailedPrecondition(status.detail)


def await_connection(home: Home, server: Remote) -> bool:
    """Wait for the runner to connect, and return whether it did. Raise if the server refused it."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (
        status := ConnectionStatus.read(home)
    ).state == State.UNKNOWN and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if status.state in (State.REFUSED, State.REMOVED):
        raise FailedPrecondition(status.detail)
    connected = status.state == State.CONNECTED
    if not connected:
        cause = status.detail or f"The server at {server.address} has not answered yet."
        remark(f"{cause} The runner is up, and keeps trying.")
    return connected


def _report_connection(home: Home, server: Remote, as_json: bool) -> None:
    connected = await_connection(home, server)
    if as_json:
        click.echo(Endpoints.read(home).to_json())
    elif connected:
        click.echo(styled(f"{server.machine} is in the fleet at {server.address}."))
