"""Builds the commands that open a conversation in the agent's own terminal, or sign it in."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing, one_line
from shiftboss_runner.host.profiles import BUILT_IN, Agents, Profile

# The agent chooses the conversation's id, which goes on a command line and so must be validated.
_PLAIN_ID = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)
_HELP_SECONDS = 30


@dataclass(frozen=True)
class _Terminal:
    program: str
    resume: str  # What comes before the conversation's id.
    # A flag that only newer versions accept, so it is passed only if `--help` lists it.
    newer_flag: str = ""


_TERMINALS = {
    "claude": _Terminal("claude", "--resume"),
    # Codex's daemon would have a different environment, and would keep the conversation open.
    "codex": _Terminal("codex", "resume", newer_flag="--no-daemon"),
    "gemini": _Terminal("gemini", "--resume"),
    "opencode": _Terminal("opencode", "--session"),
}
# Gemini has no such command: it asks at its start.
_LOG_IN_ARGUMENTS = {
    "claude": ("auth", "login"),
    "codex": ("login",),
    "gemini": (),
    "opencode": ("auth", "login"),
}


def terminal_command(agents: Agents, task: Task, env: Mapping[str, str]) -> list[str]:
    """Return the command line that opens a task's conversation, or raise if there is none."""
    profile = agents.profiles.get(task.agent)
    if not (profile and profile.like in _TERMINALS):
        raise FailedPrecondition(
            f"Shiftboss can open the terminal interface of {listing(_TERMINALS)}, but not of"
            f" {task.agent}; talk to it with `shiftboss send {task.id}`."
        )
    if not _PLAIN_ID.fullmatch(task.agent_conversation_id):
        raise FailedPrecondition(
            f'{task.agent} calls the conversation "{one_line(task.agent_conversation_id, 70)}",'
            f" which is not safe on a command line; talk to it with `shiftboss send {task.id}`."
        )
    terminal = _TERMINALS[profile.like]
    command = [*_program(agents, profile, env["PATH"]), terminal.resume]
    knows_flag = terminal.newer_flag and terminal.newer_flag in _help_of(command, env)
    flags = [terminal.newer_flag] if knows_flag else []
    if model := task.model or profile.defaults.model:
        flags.append(f"--model={model}")  # With "=", the name cannot be parsed as another flag.
    return [*command, task.agent_conversation_id, *flags]


def log_in_command(agents: Agents, profile: Profile, path: str) -> list[str]:
    return [*_program(agents, profile, path), *_LOG_IN_ARGUMENTS[profile.like]]


def _program(agents: Agents, profile: Profile, path: str) -> list[str]:
    terminal = _TERMINALS[profile.like]
    if own := agents.program(replace(profile, command=[terminal.program]), path):
        return [own]
    usual = next(each for each in BUILT_IN if each.name == profile.like)
    # The settings can name any program, and only the usual one is known to pass arguments on.
    is_usual = Path(profile.command[0]).name == usual.command[0]
    if driven := agents.program(profile if is_usual else usual, path):
        return [driven, *usual.pass_through]
    raise FailedPrecondition(
        f"The program {terminal.program} was not found; put it on your PATH, or run"
        " `shiftboss setup`."
    )


def _help_of(command: Sequence[str], env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            [*command, "--help"],
            env=env,
            input=b"",
            capture_output=True,
            timeout=_HELP_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout.decode(errors="replace")
