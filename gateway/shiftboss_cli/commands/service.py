import json
import sys
import time

import click

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.args.options import command_group, pass_client, subcommand, wants_json
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.managers.job import Job, Manager
from shiftboss_cli.daemon.managers.launchd import Launchd
from shiftboss_cli.daemon.managers.systemd import Systemd
from shiftboss_cli.daemon.membership import check_standalone
from shiftboss_cli.daemon.processes import RUNNER, SERVER, SUPERVISOR, holder
from shiftboss_cli.daemon.restarts import Progress, Stage
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home, write_private
from shiftboss_common.text.plain import listing

_START_SECONDS = 120
_POLL_SECONDS = 0.05


@subcommand("install", "shiftboss service install", "shiftboss service install --print")
@click.option("--print", "only_print", is_flag=True, help="Only print the file.")
@pass_client
def install(client: Client, only_print: bool) -> None:
    """Start Shiftboss now, at each log-in, and after a crash.

    This writes a systemd user unit, or on macOS a launchd agent, for this home and with this
    shell's PATH. Ports and the address to listen on come from config.toml.
    """
    home, manager = client.home, _manager(client.home)
    text = manager.text(Job.of(home, sys.executable, USER_ENVIRONMENT))
    if not only_print:
        _install(client, manager, text)
    if wants_json():
        click.echo(json.dumps({"name": manager.name, "path": str(manager.path), "text": text}))
    elif only_print:
        click.echo(text.encode(), nl=False)


@subcommand("uninstall", "shiftboss service uninstall")
@pass_client
def uninstall(client: Client) -> None:
    """Remove this home's unit or agent. What is running goes on until `shiftboss down`."""
    home, manager = client.home, _manager(client.home)
    if installed := manager.path.exists():
        processes.stop_supervisor(home)
        manager.remove()
        processes.start_supervisor(home)  # Supervise what keeps running, as after `up -d`.
    if wants_json():
        click.echo(json.dumps({"name": manager.name, "removed": installed}))
    elif not installed:
        remark(f"No service is installed for {home.path}.")
    else:
        remark(f"Removed {manager.path}.")
        if _is_running(home):
            remark("Shiftboss goes on running; `shiftboss down` stops it.")


def _manager(home: Home) -> Manager:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def _is_running(home: Home) -> bool:
    return any(holder(home, name) for name in (SERVER, RUNNER))


def _install(client: Client, manager: Manager, text: str) -> None:
    from shiftboss_cli.daemon.serve.config import load_config
    from shiftboss_runner.host.profiles import API_KEYS

    home = client.home
    home.create()
    load_config(home)
    if not client.membership:
        check_standalone(home)
    manager.check()
    was_running = _is_running(home)
    manager.path.parent.mkdir(parents=True, exist_ok=True)
    write_private(manager.path, text.encode())
    Progress.forget(home, SUPERVISOR)
    processes.stop_supervisor(home)
    try:
        manager.start()
    except FailedPrecondition:
        processes.start_supervisor(home)
        raise
    if cause := _await_start(home):
        raise FailedPrecondition(
            f"{manager.name} is installed and keeps trying, but Shiftboss is not up. {cause}"
        )
    remark(f"Installed {manager.path}. Shiftboss is up.")
    if was_running:
        remark(
            "It was running already, and keeps its environment, flags and log-in session until"
            " `shiftboss down`."
        )
    for line in manager.advice():
        remark(line)
    secrets = (*API_KEYS, "CLAUDE_CODE_OAUTH_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
    if left := [name for name in secrets if USER_ENVIRONMENT.get(name)]:
        remark(
            f"The file holds no secret, so tasks do not inherit {listing(left, 'or')}; log in with"
            " that program itself, or use `shiftboss run --env NAME`."
        )


def _await_start(home: Home) -> str:
    """Wait for the supervisor's report. Return why start-up failed, or "" on success."""
    deadline = time.monotonic() + _START_SECONDS
    while (progress := Progress.read(home, SUPERVISOR)).stage == Stage.PENDING:
        if time.monotonic() > deadline:
            return "The service manager's log has the cause."
        time.sleep(_POLL_SECONDS)
    return progress.cause


command = command_group("service", "Keep Shiftboss up with systemd or launchd.", install, uninstall)
