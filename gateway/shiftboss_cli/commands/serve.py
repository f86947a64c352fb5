import os
import signal
import sys

import click

from shiftboss_cli.args.options import PORT, listen_option, pass_client, subcommand, wants_json
from shiftboss_cli.daemon.container_init import fork_if_pid_1
from shiftboss_cli.daemon.processes import GATEWAY, PARTS, READY, RUNNER, SERVER, Flags, label
from shiftboss_cli.daemon.restarts import Progress, Stage
from shiftboss_cli.render.errors import explain_locally
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.errors import ShiftbossError

_RUN = "run"  # The entry point of a Kubernetes pool's pods. It is hidden from help and errors.
_TERMINATED = 128 + signal.SIGTERM


class _Name(click.Choice[str]):
    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value if value == _RUN else super().convert(value, param, ctx)


@subcommand("serve", "shiftboss serve chat --port 7433")
@click.argument("name", type=_Name([*PARTS, RUNNER, SERVER]), metavar="NAME")
@click.option("--port", type=PORT, help="Its port. Default: the one under [services].")
@click.option("--http-port", type=PORT, help="The gateway's port.")
@listen_option
@click.option("--ready-fd", type=int, hidden=True)
# A running process of an older version passes these three when it restarts. Do not change them.
@click.option("--trial", is_flag=True, hidden=True)
@click.option("--lock-fd", type=int, hidden=True)
@click.option("--owns-runner", is_flag=True, hidden=True)
@pass_client
def command(
    client: Client,
    name: str,
    port: int | None,
    http_port: int | None,
    listen: str | None,
    ready_fd: int | None,
    trial: bool,
    lock_fd: int | None,
    owns_runner: bool,
) -> None:
    """Run one part of Shiftboss alone, in the foreground.

    NAME is load, desktops, scheduler, chat, access, gateway, runner, or server: every part but the
    runner and those that run apart. The parts of one home find each other through its
    endpoints.json, or under [services] in its config.toml.
    """
    if name in (RUNNER, _RUN) and port is not None:
        raise click.UsageError("The runner listens on no port; leave out --port.")
    if name not in (GATEWAY, SERVER) and http_port is not None:
        raise click.UsageError(f"The {label(name)} serves no HTTP; leave out --http-port.")
    if name != SERVER and listen:
        raise click.UsageError("Only the whole server serves other machines; leave out --listen.")
    if name == _RUN:
        # A container's first process ignores any signal for which it has no handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
        from shiftboss_cli.daemon.serve.pod import host_run

        sys.exit(0 if host_run(client.home) else _TERMINATED)
    fork_if_pid_1()
    if name == GATEWAY and http_port is None:
        http_port = port
    flags = Flags(port, http_port, listen, owns_runner)
    if trial:
        from shiftboss_cli.daemon.serve.start_check import try_start

        try_start(client.home, name, flags)
        return

    from shiftboss_cli.daemon.serve.hosting import host

    as_json = wants_json()
    waiting = [] if ready_fd is None else [ready_fd]

    def tell_parent(verdict: str) -> None:
        if waiting:
            with os.fdopen(waiting.pop(), "w") as pipe:
                pipe.write(verdict)

    def on_ready() -> None:
        tell_parent(READY)
        if as_json:
            click.echo(Endpoints.read(client.home).to_json())
        elif ready_fd is None and (lock_fd is None or sys.stderr.isatty()):
            remark(f"The {label(name)} is up{_where(client, name)}. Ctrl-C stops it.")

    try:
        host(client.home, name, flags, on_ready=on_ready, lock=lock_fd)
    except (ShiftbossError, OSError) as error:
        tell_parent(cause := explain_locally(error))
        if lock_fd is not None:
            Progress(Stage.FAILED, cause=cause).write(client.home, name)
        raise


def _where(client: Client, name: str) -> str:
    found = Endpoints.read(client.home)
    address = {**found.services, GATEWAY: found.http, SERVER: found.grpc}.get(name)
    return f" at {address}" if address else ""
