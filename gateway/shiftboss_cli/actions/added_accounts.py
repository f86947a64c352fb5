"""Adds an account to this machine, signs it in, and removes it."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import grpc

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.agents_pb2 import ResumeAccountRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions.foreground import Foreground
from shiftboss_cli.actions.machine_agents import check_no_tasks, wait_until_known
from shiftboss_cli.daemon.processes import holder
from shiftboss_cli.daemon.serve.config import load_config
from shiftboss_client import Client
from shiftboss_common.contracts import agent_accounts, values
from shiftboss_common.contracts.agent_accounts import AddedAccount
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, NotFound, Unavailable
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_runner.host import environment, terminals
from shiftboss_runner.host.profiles import SHELL, Agents

# Lower case only, since some file systems take two spellings for one folder.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_MOST_ACCOUNTS = 100
_CALL_SECONDS = 5
_USUAL_XDG_FOLDERS = {"XDG_DATA_HOME": ".local/share", "XDG_CONFIG_HOME": ".config"}


def add(client: Client, name: str, agent: str) -> AddedAccount:
    if client.remote and not client.membership:
        raise FailedPrecondition(
            "A log-in is kept on the machine that uses it, and this one runs no tasks; run this on"
            " one of `shiftboss machines`."
        )
    if not _NAME.fullmatch(name) or name in (SHELL, values.NONE):
        raise InvalidArgument(
            f'An account cannot be named "{one_line(name, 70)}"; use up to 64 lower-case letters,'
            " digits, dots and dashes, such as work."
        )
    agents, known = _agents(client), agent_accounts.added(client.home)
    if name in known:
        raise FailedPrecondition(
            f"There is an account {name} already, of {known[name].agent}; sign it in with"
            f" `shiftboss account login {name}`, or choose another name."
        )
    if name in agents.profiles:
        raise FailedPrecondition(f"{name} is the name of an agent; choose another, such as work.")
    if len(known) >= _MOST_ACCOUNTS:
        raise FailedPrecondition(f"A machine has at most {_MOST_ACCOUNTS} accounts; remove one.")
    agents.resolve(agent, USER_ENVIRONMENT.get("PATH", os.defpath))
    account = agent_accounts.at(client.home, name, agent)
    client.home.create()
    client.home.folder(agent_accounts.FOLDER)
    account.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _furnish(account)
    wait_until_known(client, name)
    return account


def log_in(client: Client, name: str, arguments: Sequence[str]) -> None:
    """Run the agent's own command for signing in, in the environment that a run gets."""
    account, agents = find(client, name), _agents(client)
    _furnish(account)
    profile, directory = agents.profiles[name], str(account.folder)
    variables = environment.variables(
        Assignment(task=Task(directory=directory)), USER_ENVIRONMENT, profile
    )
    command = [*terminals.log_in_command(agents, profile, variables["PATH"]), *arguments]
    with Foreground() as foreground:
        status = foreground.run(command, directory, _for_a_person(variables))
    if status:
        raise FailedPrecondition(
            f"{account.agent} exited with status {status}; see what it printed above."
        )
    if holder(client.home, "runner"):
        with contextlib.suppress(grpc.RpcError, Unavailable):  # Its tasks also try by themselves.
            client.agents.ResumeAccount(ResumeAccountRequest(id=name), timeout=_CALL_SECONDS)


def find(client: Client, name: str) -> AddedAccount:
    known = agent_accounts.added(client.home)
    if name in known:
        return known[name]
    if profile := _agents(client).profiles.get(name):
        own = f"to sign it in, {profile.log_in}" if profile.log_in else "it has its own log-in"
        raise FailedPrecondition(f"{name} was not made by `shiftboss account add`; {own}.")
    way_out = suggestion(name, known) if known else "`shiftboss account add` makes one."
    raise NotFound(f'This machine has no added account "{one_line(name, 70)}"; {way_out}')


def check_unused(client: Client, account: AddedAccount) -> None:
    """Raise if removing an account would leave tasks or settings that need it."""
    config, name = load_config(client.home), account.name
    if name in config.agents:
        raise FailedPrecondition(f"{client.home.config} has [agents.{name}]; remove that first.")
    check_no_tasks(client, f"Account {name}", [name])


def remove(client: Client, account: AddedAccount) -> None:
    # Hidden first, so that no run starts in a folder that is half gone.
    named = account.folder.parent
    named.rename(named.with_name(f".removed-{account.name}-{os.getpid()}"))
    for hidden in named.parent.glob(".removed-*"):  # Also what an interrupted removal has left.
        shutil.rmtree(hidden)
    wait_until_known(client, account.name, present=False)


def _agents(client: Client) -> Agents:
    return Agents(client.home, load_config(client.home).agents)


def _for_a_person(variables: dict[str, str]) -> dict[str, str]:
    """Undo what keeps a run from opening a browser, and what marks it as a task."""
    theirs = {name: USER_ENVIRONMENT.get(name) for name in ("NO_BROWSER", "SHIFTBOSS_TASK_ID")}
    return {name: value for name, value in (variables | theirs).items() if value is not None}


def _furnish(account: AddedAccount) -> None:
    """Link other programs' files into the XDG folders that OpenCode's account has for itself.

    Outside a sandbox its commands inherit those folders, and git or gh would miss their settings.
    """
    for variable, usual in _USUAL_XDG_FOLDERS.items():
        if own := account.places.get(variable):
            Path(own).mkdir(exist_ok=True)
            for entry in Path(USER_ENVIRONMENT.get(variable) or Path.home() / usual).glob("*"):
                if entry.name != account.agent:
                    with contextlib.suppress(FileExistsError):
                        Path(own, entry.name).symlink_to(entry)
