"""The checks of `shiftboss doctor`, for the machine and for a running Shiftboss."""

import asyncio
import contextlib
import os
import shlex
import signal
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import grpc
import psutil

from shiftboss.scheduler.v1.agents_pb2 import Account, ListAccountsRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon import membership
from shiftboss_cli.daemon.backups.snapshots import databases_of
from shiftboss_cli.daemon.processes import RUNNER, holder
from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_cli.doctor.forges import check_forges
from shiftboss_cli.doctor.self_test import check_installation
from shiftboss_cli.doctor.sources import check_sources
from shiftboss_cli.render.errors import explain_locally
from shiftboss_cli.render.output import clock_time
from shiftboss_client import Client
from shiftboss_common import worktree_folders
from shiftboss_common.contracts.restored import RELEASE_COMMAND, is_held
from shiftboss_common.db import damage
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_common.text.units import format_duration, format_size
from shiftboss_load.probes import fullest_disk
from shiftboss_load.settings import LoadSettings
from shiftboss_runner.checkup.agents import check_agents
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.checkup.machine import check_cgroups, check_git, check_sqlite
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.checkup.sandbox import SandboxTrial, check_sandbox
from shiftboss_runner.checkup.worktrees import check_worktrees
from shiftboss_runner.host.profiles import BUILT_IN, Agents
from shiftboss_runner.sandbox.sandboxes import Sandboxes

_CALL_SECONDS = 10


def check_all(client: Client, seconds: float) -> list[Finding]:
    """Run every check. `seconds` is how long a program may take to answer."""
    of_server = _check_remote_server if client.remote else _check_services
    if _is_bare_server(client):
        of_machine = _check_bare_server(client, seconds)
    else:
        of_machine = check_machine(client, seconds, self_test=True)
    findings = [*of_machine, *_check_databases(client.home)]
    findings += of_server(client, _holder(client.home, RUNNER))
    return [*findings, *_check_clusters(client), *check_forges(client), *check_sources(client)]


def log_ins_without_browser(findings: list[Finding]) -> list[str]:
    """Return a line for each built-in agent that is not known to be logged in."""
    fine = {f.subject for f in findings if (f.check, f.state) == ("log-in", State.OK)}
    return [f"  {p.name}: {p.log_in_without_browser}" for p in BUILT_IN if p.name not in fine]


def check_machine(client: Client, seconds: float, *, self_test: bool = False) -> list[Finding]:
    home = client.home
    config, of_config = _read_config(client)
    runner = _holder(home, RUNNER)
    inherited = _environment_of(runner)
    try:
        of_programs = asyncio.run(_check_programs(home, config, inherited, seconds, self_test))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    return [
        *of_programs,
        check_cgroups(config.machine.cgroups, Path("/proc", str(runner or "self"))),
        _check_disk(home, config.load),
        *check_worktrees(home),
        of_config,
    ]


def _is_bare_server(client: Client) -> bool:
    """Return whether the server is up with other machines or pools, and never had a runner."""
    if client.remote or _holder(client.home, RUNNER) or not _holder(client.home, "scheduler"):
        return False
    with contextlib.suppress(grpc.RpcError, ShiftbossError):  # Another check reports this.
        request = ListMachinesRequest(page_size=1000)
        machines = client.machines.ListMachines(request, timeout=_CALL_SECONDS).machines
        return bool(machines) and not any(machine.own for machine in machines)
    return False


def _check_bare_server(client: Client, seconds: float) -> list[Finding]:
    config, of_config = _read_config(client)
    # The depots need git.
    of_git = asyncio.run(check_git(Probe("/", _environment_of(None), seconds)))
    return [of_git[0], check_sqlite(), _check_disk(client.home, config.load), of_config]


def _check_databases(home: Home) -> Iterator[Finding]:
    for path in databases_of(home):
        try:
            damage.examine(path, damage.Depth.INDEXES)
        except (ShiftbossError, OSError) as error:
            yield Finding(path.name, "sound", State.FAULT, str(error))
        else:
            yield Finding(path.name, "sound", State.OK, "every page and index was read")
    if os.path.isdir(home.path) and is_held(home):  # noqa: PTH112 - Path.is_dir can raise.
        detail = "it was restored from a backup, and starts nothing"
        yield Finding("queue", "released", State.NOTE, detail, f"run `{RELEASE_COMMAND}`")


def _check_clusters(client: Client) -> list[Finding]:
    config, machines = _read_config(client)[0], []
    if client.remote or config.pools:
        with contextlib.suppress(grpc.RpcError, ShiftbossError):  # Another check reports this.
            request = ListMachinesRequest(page_size=1000)
            machines = list(client.machines.ListMachines(request, timeout=_CALL_SECONDS).machines)
    if client.remote or not config.pools:
        return [Finding(m.name, "cluster", State.FAULT, m.problem) for m in machines if m.problem]
    from shiftboss_cli.daemon.serve.pools import check_pools

    return check_pools(client.home, config, machines)


def _read_config(client: Client) -> tuple[Config, Finding]:
    path = client.home.config
    try:
        config = load_config(client.home)
    except (ShiftbossError, OSError) as error:
        detail = f"{explain_locally(error)} The other checks used the defaults."
        fix = f"run `${{EDITOR:-vi}} {shlex.quote(str(path))}`"
        return Config(), Finding("config.toml", "valid", State.FAULT, detail, fix)
    detail = str(path) if path.exists() else "there is none, so the defaults hold"
    return config, Finding("config.toml", "valid", State.OK, detail)


def _holder(home: Home, name: str) -> int | None:
    with contextlib.suppress(OSError):  # The config.toml check reports an unreadable home.
        return holder(home, name)
    return None


def _environment_of(runner: int | None) -> dict[str, str]:
    """Return the environment that a run would get: the runner's, with this shell's PATH."""
    inherited = USER_ENVIRONMENT
    if runner:
        with contextlib.suppress(*UNREADABLE):
            inherited = psutil.Process(runner).environ()
    return inherited | {"PATH": USER_ENVIRONMENT.get("PATH", os.defpath)}


async def _check_programs(
    home: Home, config: Config, inherited: dict[str, str], seconds: float, self_test: bool
) -> list[Finding]:
    # The programs run in their own sessions, so on a signal this process has to end them.
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    sandboxes = Sandboxes(home, config.sandbox, inherited)
    of_sandbox = await check_sandbox(sandboxes)
    trial = SandboxTrial(home, sandboxes) if of_sandbox.state == State.OK else None
    async with asyncio.TaskGroup() as group:
        agents = Agents(home, config.agents)
        of_agents = group.create_task(
            check_agents(agents, config.agents, inherited, seconds, trial)
        )
        of_tools = [*await check_git(Probe("/", inherited, seconds)), check_sqlite()]
        # If git or SQLite is faulty, the self-test would only report the same fault less clearly.
        if self_test and all(finding.state != State.FAULT for finding in of_tools):
            of_tools.append(await check_installation(inherited))
    return [*of_agents.result(), of_sandbox, *of_tools]


def _check_disk(home: Home, settings: LoadSettings) -> Finding:
    # If the home does not exist yet, check the disk of its nearest existing parent.
    nearest = next(filter(os.path.isdir, (home.path, *home.path.parents)))
    here = Path(os.environ.get("PWD") or nearest)
    free, place = fullest_disk([nearest, here, *worktree_folders.existing(home)])
    least = format_size(settings.min_free_disk)
    detail = f"{format_size(free)} free at {place}, and min_free_disk is {least}"
    if free >= settings.min_free_disk:
        return Finding("disk", "space", State.OK, detail)
    fix = (
        f"free some space (`du -xh -d 1 {shlex.quote(place)} | sort -h` shows what fills it),"
        " or lower min_free_disk under [load] in config.toml"
    )
    return Finding("disk", "space", State.FAULT if settings.enabled else State.NOTE, detail, fix)


def _check_services(client: Client, runner: int | None) -> Iterator[Finding]:
    start = "run `shiftboss up -d`"
    if not (runner or _holder(client.home, "scheduler")):
        detail = "it is not running, so no account was checked"
        yield Finding("shiftboss", "running", State.NOTE, detail, start)
        return
    try:
        accounts = _accounts(client)
    except (grpc.RpcError, ShiftbossError) as error:
        detail = client.explain(error) if isinstance(error, grpc.RpcError) else str(error)
        yield Finding("shiftboss", "running", State.FAULT, detail, start)
        return
    if runner:
        yield Finding("shiftboss", "running", State.OK, "the scheduler answers")
    elif _is_bare_server(client):
        detail = "the scheduler answers; it has no runner of its own, so no agent was checked"
        yield Finding("shiftboss", "running", State.OK, detail)
    else:
        yield Finding("shiftboss", "running", State.FAULT, "this machine's runner is down", start)
    for account in accounts:
        yield from _outages_of(account)


def _check_remote_server(client: Client, runner: int | None) -> Iterator[Finding]:
    """Check the connection of a home whose server is on another machine."""
    if server := client.membership:
        status = membership.ConnectionStatus.read(client.home)
        if status.state == membership.State.CONNECTED and runner:
            detail = f"connected to {server.address} as {server.machine}"
            yield Finding("runner", "in the fleet", State.OK, detail)
        elif runner or status.state == membership.State.REMOVED:
            detail = status.detail or f"{server.address} has not answered yet"
            log = f"see {client.home.path / 'logs' / 'runner.log'}"
            yield Finding("runner", "in the fleet", State.FAULT, detail, log)
        else:
            yield Finding("runner", "running", State.NOTE, "it is down", "run `shiftboss up -d`")
        if seconds := status.clock_correction_seconds:
            gap = format_duration(timedelta(seconds=round(abs(seconds), -1)))
            detail = (
                f"{gap} {'behind' if seconds > 0 else 'ahead of'} the server's, whose time is used"
            )
            yield Finding("clock", "right", State.NOTE, detail, "turn on network time on both")
    if client.home.login.exists():
        try:
            accounts = _accounts(client)
        except grpc.RpcError as error:
            yield Finding("server", "log-in", State.FAULT, client.explain(error))
            return
        yield Finding("server", "log-in", State.OK, "it answers")
        for account in accounts:
            yield from _outages_of(account)


def _accounts(client: Client) -> list[Account]:
    request = ListAccountsRequest(page_size=1000)
    return list(client.agents.ListAccounts(request, timeout=_CALL_SECONDS).accounts)


def _outages_of(account: Account) -> Iterator[Finding]:
    resume = f"run `shiftboss account resume {account.id}`"
    for outage in account.failed_log_ins:
        detail = f"its tasks are held on {outage.machine}: {outage.reason}"
        yield Finding(outage.agent, "account", State.FAULT, detail, f"log in there, then {resume}")
    if account.HasField("usage_limit"):
        limit = account.usage_limit
        detail = f"its tasks wait until {clock_time(limit.retry_time)}: {limit.reason}"
        yield Finding(limit.agent, "account", State.NOTE, detail, f"to try sooner, {resume}")
