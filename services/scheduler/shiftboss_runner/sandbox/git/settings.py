"""Chooses which of the user's git settings a sandbox gets. None that holds a credential does."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import run, worktree_settings

Entries = list[tuple[str, str]]

# Any tool may keep a token among git's settings, so only known sections pass.
_SECTIONS = re.compile(
    r"(add|advice|alias|am|apply|author|blame|branch|checkout|clean|color|column|commit|committer"
    r"|core|diff|feature|fetch|filter|format|grep|hook|hooks|i18n|index|init|lfs|log|mailmap|merge"
    r"|notes|pretty|protocol|pull|push|rebase|remote|rerere|revert|safe|stash|status|submodule|tag"
    r"|trailer|url|user|versionsort)\..*"
)
_LEFT_OUT = re.compile(
    r"core\.(bare|worktree|repositoryformatversion|sshcommand|askpass|gitproxy|sharedrepository)"
    r"|user\.signingkey|lfs\.(storage|customtransfer\..*|standalonetransferagent)"
    r"|.*\.[^.]*(token|secret|passw|apikey|proxy)[^.]*"
)
_SECRET = re.compile(r"(token|secret|password|api.?key)\w*[=:]|authorization:|bearer ", re.I)
_LOG_IN = re.compile(r"(\b(?:https?|ftps?)://)[^/\s]*@|(://)[^/\s:]*:[^/\s]*@", re.I)
# A sandbox has no key to sign with, and nothing in it may outlive its command.
FIXED: Entries = [
    *((f"{section}.gpgSign", "false") for section in ("commit", "tag", "push")),
    *(("tag.forceSignAnnotated", "false"), ("core.fsmonitor", "false")),
    *(("core.splitIndex", "false"), ("gc.auto", "0"), ("maintenance.auto", "false")),
]


@dataclass(frozen=True)
class Setting:
    scope: str
    file: Path | None  # None if it comes from the environment.
    key: str
    value: str


async def read(directory: Path, variables: Mapping[str, str], search_path: str) -> list[Setting]:
    """Return the settings that a command with these variables would have outside a sandbox."""
    if not (program := shutil.which("git", path=search_path) or shutil.which("git")):
        return []
    env = {name: value for name, value in variables.items() if name not in run.REDIRECTIONS}
    env = {name: value for name, value in env.items() if re.match("GIT_|HOME$|XDG_|SUDO_", name)}
    env["GIT_CEILING_DIRECTORIES"] = str(directory.parent)
    command = [program, "config", "--list", "--show-scope", "--show-origin", "-z"]
    listed = await run.execute(command, env, directory, input=None, timeout=run.TIMEOUT_SECONDS)
    if listed.code:
        raise FailedPrecondition(f"git cannot read its settings: {listed.error_message}")
    fields, found = listed.fields, []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        key, has_value, value = entry.partition("\n")
        file = directory / origin.removeprefix("file:") if origin.startswith("file:") else None
        found.append(Setting(scope, file, key, value if has_value else "true"))
    return found


def shown(settings: Iterable[Setting]) -> list[Setting]:
    """Return the settings that a sandbox may see, without the log-ins in their URLs."""
    settings = list(settings)
    filters = " ".join(one.value for one in settings if one.key.startswith("filter."))
    # A filter such as transcrypt's keeps its key in a section that is named after its program.
    programs = set(re.findall(r"/([\w-]+)\s", filters)) - {"credential", "http"}

    def passes(one: Setting) -> bool:
        if not _SECTIONS.fullmatch(one.key):
            return one.key.partition(".")[0] in programs
        is_secret = _SECRET.search(one.value) and not one.key.startswith("filter.")
        return not (is_secret or _LEFT_OUT.fullmatch(one.key))

    return [
        Setting(one.scope, one.file, without_log_in(one.key), without_log_in(one.value))
        for one in filter(passes, settings)
    ]


def last(settings: Iterable[Setting], key: str, default: str = "") -> str:
    return [default, *(one.value for one in settings if one.key == key)][-1]


def overrides(variables: Mapping[str, str], home: Path) -> Iterator[tuple[str, str]]:
    """Yield the variables that turn off the settings in the environment, which files replace."""
    for name in variables:
        if name == worktree_settings.VARIABLE or name.startswith("GIT_CONFIG_VALUE_"):
            yield name, ""
        elif name == "GIT_CONFIG_COUNT":
            yield name, "0"
        elif name == "GIT_CONFIG_GLOBAL":
            yield name, str(home / ".gitconfig")
        elif name == "GIT_CONFIG_SYSTEM":
            yield name, os.devnull


def without_log_in(text: str) -> str:
    return _LOG_IN.sub(lambda found: found[1] or found[2], text)
