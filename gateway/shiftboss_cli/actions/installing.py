"""`setup NAME`: shows what it would install, asks, and says how to use the agent."""

import json
import shlex
import sys

import click

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions.machine_agents import check_no_tasks, wait_until_known
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.text.verbatim import visible
from shiftboss_runner.host import installed
from shiftboss_runner.host.profiles import BUILT_IN, Agents, known
from shiftboss_runner.installing import installation, registry, table
from shiftboss_runner.installing.releases import Release


def install(client: Client, wanted: str, registry_url: str, *, yes: bool) -> None:
    home, settings = client.home, load_config(client.home).agents
    release = registry.find(wanted, registry_url or registry.URL)
    name = release.name
    if name in agent_accounts.added(home):
        raise FailedPrecondition(f"An account is named {name}; remove it first.")
    if name in settings and settings[name].command:
        raise FailedPrecondition(
            f"[agents.{name}] in config.toml has a `command`, which would be used instead; remove"
            " that line, or rename the table."
        )
    like = settings[name].like if name in settings else None
    # Else the new program would get that agent's tasks and log-in, or would never be started.
    if like and like != name and (known(name) or name not in installed.read(home)):
        raise FailedPrecondition(
            f"[agents.{name}] in config.toml is another agent already, which is like {like}; rename"
            " that table."
        )
    _show(client, release)
    if not yes:
        if not sys.stdin.isatty():
            raise click.ClickException("Nothing was installed, as there is no terminal; add --yes.")
        click.confirm(f"Install {name} {release.version}?", abort=True, err=True)
    home.create()
    remark(f"Installing {name}…")
    record = installation.install(home, release, USER_ENVIRONMENT)
    wait_until_known(client, name)
    if wants_json():
        answer = {"name": name, "version": record.version, "program": str(record.program)}
        click.echo(json.dumps(answer, indent=2))
        return
    click.echo(f"Installed {name} {record.version}. Use it with `shiftboss run -a {name}`.")
    profile = Agents(home, settings).profiles[name]
    log_in = visible(profile.how_to_log_in)
    remark(f"If it has no log-in yet, {log_in}. `shiftboss doctor` checks that.")
    if not profile.like:
        remark(
            "In a sandbox it asks for each host, and has no log-in until you name its `files` under"
            f" [agents.{name}] in config.toml and run `shiftboss restart`. Its `hosts` can go there"
            " too."
        )


def remove(client: Client, wanted: str) -> None:
    home, name = client.home, table.own_name(wanted)
    if name not in (records := installed.read(home)):
        hint = suggestion(name, records) if records else "it has installed none by name."
        raise NotFound(f'`setup` did not install "{one_line(name, 70)}"; {hint}')
    settings = load_config(home).agents
    given = settings.get(name)
    if given and not (given.command or given.like or known(name)):
        raise FailedPrecondition(f"config.toml has a table [agents.{name}]; remove that first.")
    profiles = Agents(home, settings).profiles.values()
    check_no_tasks(client, name, [p.name for p in profiles if p.installation == records[name]])
    installation.remove(home, name)
    if not given and all(profile.name != name for profile in BUILT_IN):
        wait_until_known(client, name, present=False)
    if wants_json():
        click.echo(json.dumps({"name": name, "version": records[name].version}, indent=2))
    else:
        click.echo(f"Removed {name} {records[name].version}. Its log-in and settings stay.")


def _show(client: Client, release: Release) -> None:
    before = installed.read(client.home).get(release.name)
    lines = {
        **release.about,
        "Installs": str(release.source),
        "Into": str(installation.folder_of(client.home, release.name)),
        "Replaces": f"version {before.version}" if before else "",
        "Program": release.program,
        "Arguments": shlex.join(release.arguments),
        "Variables": shlex.join(f"{name}={value}" for name, value in release.variables.items()),
    }
    for heading, text in lines.items():
        if text:  # A line break could pass for the start of another line of ours.
            remark(f"{heading:<10} " + visible(text).replace("\n", "<U+000A>"))
    if not release.has_profile:
        remark("This is from the registry, and Shiftboss has not been tested with it.")
