"""Finds history files by name, opening none, since credentials are stored beside them."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from shiftboss_common.contracts import agent_accounts
from shiftboss_common.home import Home

# The only environment variables that `usual_places` reads.
PLACE_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_DATA_HOME")

_DATABASES = "opencode*.db"
_NEVER_HISTORY = re.compile(
    r"""
      \..* | .*\.(tmp|unreadable)-.* | (history|session_index)\.jsonl
    | .*(auth|cred|token|secret|settings|config|account|trusted|keybindings|mcp).*\.json
    | (logs|projects|state|opencode|package(-lock)?|sessions-index|checkpoint.*|.*\.meta)\.json
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The random part of such a name could spell one of the words above.
_OPENCODE_SESSION = re.compile(r"ses_[0-9A-Za-z]+\.json")
_SKIPPED_FOLDERS = {".git", "node_modules", "tool-results"}


def usual_places(environment: Mapping[str, str]) -> list[Path]:
    """Return the agents' default history files and folders, those that exist."""

    def folder(variable: str, in_home: str) -> list[Path]:
        if moved := environment.get(variable):
            return [Path(moved)]
        return [Path(home, in_home)] if (home := environment.get("HOME")) else []

    places = [home / "projects" for home in folder("CLAUDE_CONFIG_DIR", ".claude")]
    for home in folder("CODEX_HOME", ".codex"):
        places += [home / "sessions", home / "archived_sessions"]
    places += [home / ".gemini" / "tmp" for home in folder("GEMINI_CLI_HOME", "")]
    for data in folder("XDG_DATA_HOME", ".local/share"):
        # The database replaced the older store, so it is read last and its sessions win.
        places += [data / "opencode/storage/session", *sorted(data.glob(f"opencode/{_DATABASES}"))]
    # Unlike Path.exists, this does not raise for a folder that may not be entered.
    return [place for place in places if os.path.exists(place)]  # noqa: PTH110


def all_places(environment: Mapping[str, str], home: Home) -> list[Path]:
    """Return the usual places, and those of a home's added accounts."""
    of_accounts = (account.places for account in agent_accounts.added(home).values())
    found = (place for each in (environment, *of_accounts) for place in usual_places(each))
    return list(dict.fromkeys(found))


def history_files(folder: Path) -> Iterator[Path]:
    """Yield the files beneath a folder that may be histories, in the order of their names.

    A folder that cannot be listed is yielded itself, so that the failure to read it is reported.
    """
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
    except FileNotFoundError:
        return
    except OSError:
        yield folder
        return
    only = _history_names(Path(os.path.abspath(folder)), entries.keys())  # noqa: PTH100
    for name in sorted(entries) if only is None else filter(entries.__contains__, only):
        path = folder / name
        # Following every symlink could loop, or lead out of the folder.
        if _is_folder(entries[name], follow_links=only is not None):
            if name not in _SKIPPED_FOLDERS:
                yield from history_files(path)
        elif _is_candidate(name) and not _is_superseded(name, entries.keys()) and _is_plain(path):
            yield path


def _history_names(folder: Path, names: Set[str]) -> list[str] | None:
    """If this is an agent's data folder, return the only entries that can hold history."""
    if folder.name == ".claude" or (
        "projects" in names and names & {".credentials.json", ".claude.json", "history.jsonl"}
    ):
        return ["projects"]
    if folder.name == ".codex" or ("sessions" in names and names & {"auth.json", "config.toml"}):
        return ["archived_sessions", "sessions"]
    if folder.name == ".gemini":
        return ["tmp"]
    if ".project_root" in names or folder.parts[-3:-1] == (".gemini", "tmp"):
        return ["chats"]
    if folder.name == "opencode" and names & {"auth.json", "storage", "log", "opencode.json"}:
        return ["storage", *sorted(fnmatch.filter(names, _DATABASES))]
    if folder.name == "storage" and (
        folder.parent.name == "opencode" or {"session", "part"} <= names
    ):
        return ["session"]
    return None


def _is_folder(entry: os.DirEntry[str], follow_links: bool) -> bool:
    try:
        return entry.is_dir(follow_symlinks=follow_links)
    except OSError:
        return False


def _is_candidate(name: str) -> bool:
    if _OPENCODE_SESSION.fullmatch(name) or fnmatch.fnmatchcase(name, _DATABASES):
        return True
    return name.endswith((".json", ".jsonl", ".jsonl.zst")) and not _NEVER_HISTORY.fullmatch(name)


def _is_superseded(name: str, names: Set[str]) -> bool:
    if name.endswith(".zst"):
        return name.removesuffix(".zst") in names
    return name.startswith("session-") and f"{name}l" in names


def _is_plain(path: Path) -> bool:
    """Return whether a path is a regular file, or a symlink to one named like a history.

    Opening a pipe would block.
    """
    try:
        return path.is_file() and (not path.is_symlink() or _is_candidate(path.resolve().name))
    except OSError:
        return False
