"""Reads the user's settings for an agent, to find the files and programs that they name.

A project's settings are never read, since a task can write them.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shiftboss_common.contracts import hosts
from shiftboss_runner.sandbox.agents.needs import Start
from shiftboss_runner.sandbox.spec import Grant, Mount

SHARED_SKILLS = ".agents/skills"  # Below the home folder, for every agent.

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)")
_COMMAND_KEYS = (
    *("command", "args", "notify", "apiKeyHelper", "headersHelper", "otelHeadersHelper"),
    *("awsCredentialExport", "awsAuthRefresh", "gcpAuthRefresh"),
)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *["']?([^"'\s]*).*""", re.MULTILINE)
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".rb", ".jar")


def files_in(start: Start, folder: Path, *patterns: str) -> dict[str, bytes]:
    """Return the content of the files in a folder whose names match."""
    found = {}
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            if start.trusts(path) and path.is_file():
                found[path.name] = path.read_bytes()
    return found


def parse_json(content: bytes | str | None) -> dict[str, Any]:
    """Parse an object that may have comments. The agent itself reports one that is invalid."""
    text = content.decode("utf-8-sig", "replace") if isinstance(content, bytes) else content or ""
    with contextlib.suppress(ValueError, RecursionError):
        return table(json.loads(text))
    with contextlib.suppress(ValueError, RecursionError):
        return table(json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))))
    return {}


def parse_env(content: bytes) -> dict[str, str]:
    """Return the first word of each value in a `.env` file."""
    return dict(_ASSIGNMENT.findall(os.fsdecode(content)))


def env_lines(content: bytes, is_wanted: Callable[[str], bool]) -> bytes:
    """Return the lines of a `.env` file that set some of its variables."""
    found = _ASSIGNMENT.finditer(os.fsdecode(content))
    return os.fsencode("".join(f"{line[0]}\n" for line in found if is_wanted(line[1])))


def table(value: object, *keys: str) -> dict[str, Any]:
    """Return the table at a path of keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def hosts_of(urls: Iterable[object]) -> list[str]:
    return [host for url in urls if isinstance(url, str) and (host := hosts.of_url(url))]


def base_urls(variables: Mapping[str, object]) -> list[str]:
    return hosts_of(value for name, value in variables.items() if name.endswith("_BASE_URL"))


def path_in(start: Start, word: str) -> Path | None:
    """Return the absolute path that a word of a setting is, if it is one."""
    word = _HOME.sub(lambda _: str(start.home), word)
    return Path(os.path.normpath(word)) if word.startswith("/") and "\0" not in word else None


def shown(start: Start, *paths: Path | None) -> Grant:
    """Show files and folders read-only. Skills are often links, so those are followed one step."""
    found = [path for path in paths if path and start.trusts(path)]
    for folder in list(found):
        with contextlib.suppress(OSError):
            links = [entry for entry in folder.iterdir() if entry.is_symlink()]
            found += (link.resolve() for link in links if start.trusts(link))
    return Grant([Mount.of(path) for path in found])


def named_by(start: Start, *variables: str) -> Grant:
    return shown(start, *(path_in(start, start.variables.get(name, "")) for name in variables))


def programs_in(start: Start, folder: Path, *settings: object) -> Grant:
    """Show the programs of the MCP servers and hooks in some settings.

    An argument that is no program or script stays hidden: it may be a folder of private files.
    """
    paths = (path_in(start, word) for each in settings for word in _command_words(each))
    programs = [path for path in paths if path and start.trusts(path) and _is_program(path)]
    # The agent's folder is hidden as a whole, so a program in it needs a mount of its own.
    own = [path if path.parent == folder else path.parent for path in programs]
    return Grant(programs=programs) + shown(start, *(p for p in own if folder in p.parents))


def _command_words(value: object, *, in_command: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _command_words(inner, in_command=key in _COMMAND_KEYS)
    elif isinstance(value, list):
        for inner in value:
            yield from _command_words(inner, in_command=in_command)
    elif in_command and isinstance(value, str):
        yield value
        with contextlib.suppress(ValueError):
            yield from shlex.split(value)


def _is_program(path: Path) -> bool:
    is_file = os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on some errors.
    return is_file and (path.suffix in _SCRIPTS or os.access(path, os.X_OK))
