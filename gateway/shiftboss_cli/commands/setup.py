import json
import os
import shlex
import shutil
import subprocess
import sys
from typing import TYPE_CHECKING

import click

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing

if TYPE_CHECKING:
    from shiftboss_runner.host.profiles import Agents, Profile

_READY, _NEEDS_ADAPTER, _MISSING = "ready", "needs adapter", "not found"
_OFF, _UNUSABLE = "off", "not ready"
_TURNED_OFF = "config.toml has `enabled = false` under [sandbox]"
_COLOURS = {_READY: "green", _NEEDS_ADAPTER: "yellow"}


@subcommand("setup", "shiftboss setup", "shiftboss setup --yes", "shiftboss setup qwen")
@click.argument("name", type=TEXT, required=False)
@click.option("-y", "--yes", is_flag=True, help="Install what is needed without asking.")
@click.option("--remove", is_flag=True, help="Remove the agent that `setup NAME` installed.")
@click.option("--registry", type=TEXT, metavar="URL", help="Look NAME up in this registry.json.")
@pass_client
def command(
    client: Client, name: str | None, yes: bool, remove: bool, registry: str | None
) -> None:
    """Find your coding agents and install what they need, or install NAME.

    NAME is claude, codex, gemini, opencode, copilot, qwen or vibe, which install at the tested
    version, or any agent in the Agent Client Protocol's registry, at the version listed there.

    Claude Code and Codex speak to Shiftboss through an adapter from npm. It goes into Shiftboss's
    home, and uses the log-in that you have already. On Linux the sandbox needs bubblewrap, which
    comes from the system's package manager, through sudo unless you are root. On macOS it needs
    srt, which comes from npm like an adapter.
    """
    if not name:
        if remove or registry or name is not None:
            raise click.UsageError("Name an agent, as in `shiftboss setup qwen`.")
        _set_up_machine(client, yes)
        return
    from shiftboss_cli.actions import installing  # Slow to import.

    if remove:
        installing.remove(client, name)
    else:
        installing.install(client, name, registry or "", yes=yes)


def _set_up_machine(client: Client, yes: bool) -> None:
    from shiftboss_cli.daemon.serve.config import load_config
    from shiftboss_runner.host.profiles import Agents

    config = load_config(client.home)
    agents = Agents(client.home, config.agents)
    profiles = list(agents.profiles.values())
    missing_adapters = [
        profile for profile in profiles if _state(agents, profile)[0] == _NEEDS_ADAPTER
    ]
    if missing_adapters and (yes or _agrees(agents, missing_adapters)):
        client.home.create()
        _install(agents, missing_adapters)
    sandbox = _set_up_sandbox(client, yes) if config.sandbox.enabled else (_OFF, _TURNED_OFF)
    rows = [(profile.name, *_state(agents, profile)) for profile in profiles]
    if wants_json():
        found = [dict(zip(("name", "state", "note"), row, strict=True)) for row in rows]
        click.echo(
            json.dumps(
                {"agents": found, "sandbox": {"state": sandbox[0], "note": sandbox[1]}}, indent=2
            )
        )
        return
    print_table(
        ["AGENT", "STATE", "NOTE"],
        [[name, Cell(state, _COLOURS.get(state)), note] for name, state, note in rows],
        wrap="NOTE",
    )
    remark(f"\nThe sandbox is {': '.join(filter(None, sandbox))}.")
    remark("`shiftboss setup NAME` installs another agent, such as copilot, qwen or vibe.")


def _set_up_sandbox(client: Client, yes: bool) -> tuple[str, str]:
    """Install what the sandbox lacks, if the user agrees. Return its state, and a note."""
    from shiftboss_runner.sandbox import readiness

    obstacle = readiness.find_obstacle(USER_ENVIRONMENT, client.home)
    if (
        obstacle
        and obstacle.install
        and shutil.which(obstacle.install[0], path=USER_ENVIRONMENT.get("PATH"))
    ):
        line = "; ".join(shlex.join(step) for step in (obstacle.refresh, obstacle.install) if step)
        if yes or _confirms(f"Install the sandbox with `{line}`?"):
            client.home.create()
            remark(f"Installing the sandbox: {line}")
            if obstacle.refresh:
                subprocess.run(obstacle.refresh, env=USER_ENVIRONMENT, stdout=2, check=False)
            if subprocess.run(
                obstacle.install, env=USER_ENVIRONMENT, stdout=2, check=False
            ).returncode:
                raise FailedPrecondition(
                    f"`{line}` failed, as it says above; mend that and run this again."
                )
            obstacle = readiness.find_obstacle(USER_ENVIRONMENT, client.home)
    return (_UNUSABLE, str(obstacle)) if obstacle else (_READY, "")


def _confirms(question: str) -> bool:
    return sys.stdin.isatty() and click.confirm(question, default=True, err=True)


def _state(agents: "Agents", profile: "Profile") -> tuple[str, str]:
    if program := agents.program(profile, os.environ.get("PATH", os.defpath)):
        record = profile.installation
        return _READY, f"{record.program}, version {record.version}" if record else program
    if profile.is_adapter and shutil.which(profile.like):
        return _NEEDS_ADAPTER, f"`shiftboss setup --yes` installs {profile.package}"
    if profile.is_adapter:
        return _MISSING, f"install {profile.like}, then run this again"
    return _MISSING, profile.how_to_install


def _agrees(agents: "Agents", missing_adapters: list["Profile"]) -> bool:
    packages = listing(dict.fromkeys(profile.package for profile in missing_adapters))
    return _confirms(f"Install {packages} from npm into {agents.adapters}?")


def _install(agents: "Agents", missing_adapters: list["Profile"]) -> None:
    from shiftboss_runner.installing.sources import run_npm

    remark(f"Installing the adapter for {listing(profile.name for profile in missing_adapters)}…")
    agents.adapters.mkdir(exist_ok=True)
    run_npm(agents.adapters, [profile.package for profile in missing_adapters], USER_ENVIRONMENT)
