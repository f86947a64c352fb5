"""Checks each agent: installed, starts, logged in."""

import asyncio
import re
import shlex
import shutil
import tempfile
from collections.abc import Collection, Mapping

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_runner.agents import modes
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.checkup.handshake import Handshake, perform_handshake
from shiftboss_runner.checkup.log_ins import LogIn, log_in_of
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.checkup.sandbox import SandboxTrial
from shiftboss_runner.host.environment import variables
from shiftboss_runner.host.profiles import BUILT_IN, Agents, Profile

_STATES = {True: State.OK, False: State.FAULT, None: State.UNKNOWN}
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 6
_QUOTED_CHARACTERS = 300


async def check_agents(
    agents: Agents,
    configured: Collection[str],
    inherited: Mapping[str, str],
    seconds: float,
    trial: SandboxTrial | None = None,
) -> list[Finding]:
    """Check all agents concurrently.

    `inherited` is the runner's environment, with the PATH of the user who queues tasks.
    """
    path = inherited["PATH"]
    checks = [
        _check(
            agents, profile, bool(profile.added) or name in configured, inherited, seconds, trial
        )
        for name, profile in agents.profiles.items()
    ]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(check) for check in checks]
    findings = [finding for task in tasks for finding in task.result()]
    if not agents.installed(path):
        detail, fix = "none is installed, so only shell tasks can run", "run `shiftboss setup`"
        findings.append(Finding("agents", "installed", State.FAULT, detail, fix))
    return findings


async def _check(
    agents: Agents,
    profile: Profile,
    configured: bool,
    inherited: Mapping[str, str],
    seconds: float,
    trial: SandboxTrial | None,
) -> list[Finding]:
    name, path = profile.name, inherited["PATH"]
    if not (program := agents.program(profile, path)):
        return [_missing(profile, configured, path)]
    command = [program, *profile.command[1:]]
    with tempfile.TemporaryDirectory(prefix="shiftboss-", ignore_cleanup_errors=True) as scratch:
        as_a_run = variables(Assignment(task=Task(directory=scratch)), inherited, profile)
        # Otherwise an agent whose log-in has expired may open a browser.
        probe = Probe(scratch, as_a_run | {"NO_BROWSER": "1"}, seconds)
        handshake = await perform_handshake(probe, command)
        version = one_line(handshake.version, 40)
        where = f"{encodable(program)}, {f'version {version}' if version else 'version unknown'}"
        installed = Finding(name, "installed", State.OK, where)
        if handshake.failure:
            error_text = _quote(handshake.error_text, as_a_run, profile)
            detail = f"{handshake.failure}: {error_text}" if error_text else handshake.failure
            fix = handshake.fix or _repair(agents, profile, program)
            return [installed, Finding(name, "starts", State.FAULT, detail, fix)]
        known = profile.identified_as(handshake.name)
        log_in = await log_in_of(known, command, probe, handshake)
        of_sandbox = []
        if trial:
            inside, log_in_inside = await trial.start(profile, command, probe)
            fault = _fault_in_sandbox(profile, inside, handshake, as_a_run)
            of_sandbox = [fault or _of_log_in_inside(name, log_in, log_in_inside or log_in)]
        profile = known
    how_far = "it answers" if handshake.wants_log_in else "it opens a conversation"
    starts = Finding(name, "starts", State.OK, how_far)
    findings = [installed, starts, _of_log_in(profile, log_in, inherited), *of_sandbox]
    offered = handshake.modes
    if not profile.like and offered and offered.ids and not offered.asking_mode():
        levels = "full, or edit in a worktree" if trial else "full"
        detail = f"it runs only with --access {levels}: {offered.why_unknown()}"
        findings.append(Finding(name, "access", State.NOTE, detail, modes.way_out(name)))
    return findings


def _fault_in_sandbox(
    profile: Profile, inside: Handshake, outside: Handshake, environment: Mapping[str, str]
) -> Finding | None:
    name, table = profile.name, f"[agents.{profile.name}]"
    like = profile.identified_as(outside.name).like
    if like and not profile.expected_like:
        detail = f"it is {like}, but its command does not say so, and it gets no log-in there"
        return Finding(name, "sandbox", State.FAULT, detail, f'add like = "{like}" under {table}')
    if inside.failure:
        error_text = _quote(inside.error_text, environment, profile)
        detail = f"{inside.failure}: {error_text}" if error_text else inside.failure
        fix = (
            "give it what it lacks with `shiftboss project allow --read`, or with `env`, `files` or"
            f" `hosts` under {table}"
        )
    elif inside.wants_log_in and not outside.wants_log_in:
        detail = "it has no log-in there"
        fix = f"name the file of its log-in in `files`, or give it a key in `env`, under {table}"
        if like == "copilot":  # Its file's token opens the user's repositories too.
            fix = profile.identified_as(outside.name).how_to_log_in
    else:
        return None
    return Finding(name, "sandbox", State.FAULT, detail, fix)


def _of_log_in_inside(name: str, outside: LogIn, inside: LogIn) -> Finding:
    if inside == outside:
        return Finding(name, "sandbox", State.OK, "it starts in one")
    detail = f"its log-in differs there ({inside.detail}) from outside ({outside.detail})"
    fix = (
        "have it keep its log-in in a file, and put any variable that holds or moves the log-in,"
        f" such as one that a wrapper exports, in `env` under [agents.{name}]"
    )
    state = State.FAULT if inside.works is False else State.NOTE
    return Finding(name, "sandbox", state, detail, fix)


def _missing(profile: Profile, configured: bool, path: str) -> Finding:
    detail = f"{profile.command[0]} was not found"
    if not profile.is_adapter:
        fix = profile.how_to_install
    elif shutil.which(profile.like, path=path):
        detail, fix = "it lacks its adapter", "run `shiftboss setup --yes`"
    else:
        detail = f"{profile.like} was not found"
        fix = f"install {profile.like}, then run `shiftboss setup`"
    state = State.FAULT if configured or profile.installation else State.NOTE
    return Finding(profile.name, "installed", state, detail, fix)


def _repair(agents: Agents, profile: Profile, program: str) -> str:
    if profile.installation:
        node = "with Node.js 22 or later, " if profile.installation.is_from_npm else ""
        return f"{node}run `shiftboss setup {profile.like if profile.package else profile.name}`"
    if not (profile.package and profile.like in (one.name for one in BUILT_IN)):
        return profile.how_to_install
    is_ours = program.startswith(f"{agents.adapters}/")
    place = f"--prefix {shlex.quote(str(agents.adapters))}" if is_ours else "-g"
    return f"with Node.js 22 or later, run `npm install {place} {profile.package}`"


def _of_log_in(profile: Profile, log_in: LogIn, inherited: Mapping[str, str]) -> Finding:
    fix = ""
    if log_in.works is False:
        fix = profile.how_to_log_in
        withheld = [key for key in profile.api_keys if inherited.get(key)]
        if withheld and not profile.pass_api_key:
            table = f"[agents.{profile.name}]"
            fix += f", or let it bill {withheld[0]} with pass_api_key = true under {table}"
    return Finding(profile.name, "log-in", _STATES[log_in.works], log_in.detail, fix)


def _quote(error_text: str, environment: Mapping[str, str], profile: Profile) -> str:
    """Return the last error line of an agent's output, or its last line, with secrets hidden."""
    secrets = [value for name, value in environment.items() if _SECRET_NAME.search(name)]
    for secret in sorted([*secrets, *profile.env.values()], key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            error_text = error_text.replace(secret, "[hidden]")
    # Node.js prints the error first, and then its stack and its own version.
    errors = [line for line in error_text.splitlines() if re.match(r"\s*\w*error\b", line, re.I)]
    return one_line((errors or error_text.splitlines() or [""])[-1], _QUOTED_CHARACTERS)
