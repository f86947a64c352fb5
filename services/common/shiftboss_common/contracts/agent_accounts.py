"""Added accounts: further log-ins of the built-in agents, each with a folder of its own.

The folder, `agent-accounts/NAME/AGENT` in the home, is the only record of an account. So every
process sees a new one at once, and the rule that hides the home from sandboxes covers it.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from shiftboss_common.home import Home

FOLDER = "agent-accounts"

# For each agent, the variables that move its log-in and settings, and where in the account's folder
# they lead.
_PLACES = {
    "claude": {"CLAUDE_CONFIG_DIR": ""},
    "codex": {"CODEX_HOME": ""},
    "gemini": {"GEMINI_CLI_HOME": ""},
    "opencode": {"XDG_DATA_HOME": "data", "XDG_CONFIG_HOME": "config"},
}
AGENTS = tuple(_PLACES)
# An agent prefers these to the log-in in its folder.
LOG_IN_VARIABLES = {
    "claude": ("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN"),
    "codex": ("CODEX_ACCESS_TOKEN",),
    "gemini": ("GOOGLE_CLOUD_ACCESS_TOKEN",),
    "opencode": ("OPENCODE_AUTH_CONTENT",),
}


class AddedAccount(NamedTuple):
    name: str
    agent: str
    folder: Path

    @property
    def places(self) -> dict[str, str]:
        """The variables that make its agent use its folder."""
        return {name: str(self.folder / inner) for name, inner in _PLACES[self.agent].items()}


def place_variables(agent: str) -> tuple[str, ...]:
    return tuple(_PLACES.get(agent, ()))


def log_in_folders(variables: Mapping[str, str]) -> list[str]:
    """Return the folders to which some variables move the agents' log-ins."""
    inner = {"GEMINI_CLI_HOME": "/.gemini", **dict.fromkeys(_PLACES["opencode"], "/opencode")}
    names = (name for places in _PLACES.values() for name in places)
    return [variables[n] + inner.get(n, "") for n in names if variables.get(n, "")[:1] == "/"]


def at(home: Home, name: str, agent: str) -> AddedAccount:
    return AddedAccount(name, agent, home.path / FOLDER / name / agent)


def added(home: Home) -> dict[str, AddedAccount]:
    """Return the accounts of a machine, by name."""
    return {account.name: account for account in sorted(_in(home))}


def owner_of(path: str) -> str:
    """Return the account whose folder a path is in, in any home, or ""."""
    parts = PurePath(path).parts
    triples = zip(parts, parts[1:], parts[2:], strict=False)
    return next((name for top, name, agent in triples if top == FOLDER and agent in AGENTS), "")


def _in(home: Home) -> Iterator[AddedAccount]:
    for folder in (home.path / FOLDER).glob("[!.]*/*"):
        if folder.name in AGENTS and os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir can raise.
            yield AddedAccount(folder.parent.name, folder.name, folder)
