"""Finds the project that a directory is in, and reads its .shiftboss.toml."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.settings import NAME
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_common.text.toml_files import Lines, decode_text, parse_toml, read_toml
from shiftboss_runner.host import layouts, mcp_servers
from shiftboss_runner.host.mcp_servers import Servers
from shiftboss_runner.scan import patterns

FILE = ".shiftboss.toml"
_BRANCH = re.compile(r"(?!-)[^\x00-\x20\x7f~^:?*\[\\]{1,255}")
_MAX_NEEDS = 20
_MAX_CHECK_RETRIES = 20
_MAX_COMMAND_CHARACTERS = 10_000


@dataclass(frozen=True)
class ProjectFile:
    needs: list[str] = field(default_factory=list)
    base: str = ""
    check: str = ""
    max_check_retries: int | None = None
    copy: list[str] = field(default_factory=list)  # Globs, relative to the project.
    set_up: str = ""
    teardown: str = ""
    copies_travel: bool = False
    merge_style: str = "merge"
    protect: list[str] = field(default_factory=list)  # Patterns, as in .gitignore.
    preview: str = ""
    reviewer: str = ""
    mcp_servers: Servers = field(default_factory=dict)


def project_directory(directory: str) -> Path:
    return layouts.locate(directory)[1]


def is_repository(project: Path) -> bool:
    """Return whether a project is a git repository, including a bare one with worktrees."""
    return (project / ".git").exists() or (project / "objects" / "pack").is_dir()


def settings_file(project: Path) -> Path:
    """Return the path of a project's file, or the path at which to create it."""
    if (checkout := layouts.checkout(project)) != project:
        for folder in (project, layouts.container_of(project)):
            if folder and os.path.lexists(folder / FILE):
                return folder / FILE
    return checkout / FILE


def settings(project: Path) -> ProjectFile:
    return read(settings_file(project))


def read(path: Path) -> ProjectFile:
    try:
        if not path.exists():
            return ProjectFile()
        if not path.is_file():  # Opening a named pipe would wait for ever.
            raise InvalidArgument(f"{path} is not a regular file; remove or replace it.")
        return _validated(read_toml(path), str(path), path.read_bytes)
    except OSError as error:
        raise InvalidArgument(
            f"{path} cannot be read ({error.strerror}); let the runner's user read it."
        ) from None


def parse(content: bytes, name: str) -> ProjectFile:
    """Return the settings in a file's content. Errors call the file `name`."""
    return _validated(parse_toml(decode_text(content, name), name), name, lambda: content)


def _validated(table: dict[str, Any], name: str, read: Callable[[], bytes]) -> ProjectFile:
    for key, value in table.items():
        if problem := problem_with(key, value):
            line = Lines(decode_text(read(), name)).of(key)
            raise InvalidArgument(f"{name}, line {line}: {problem}")
    return ProjectFile(**{**table, "needs": sorted(set(table.get("needs", ())))})


def problem_with(key: str, value: Any) -> str | None:
    match key:
        case "needs":
            return _needs_problem(value)
        case "copy":
            return _copy_problem(value)
        case "mcp_servers":
            return mcp_servers.problem_with(value)
        case "protect":
            if not _is_texts(value):
                return 'protect must be a list of patterns; write it like protect = ["/db/"].'
            return patterns.problem_with(value)
        case "copies_travel":
            if not isinstance(value, bool):
                return "copies_travel must be true or false, without quotes."
        case "merge_style":
            if value not in ("merge", "squash", "rebase"):
                return 'merge_style must be "merge", "squash" or "rebase".'
        case "reviewer":
            if not (isinstance(value, str) and NAME.fullmatch(value)) or value == "shell":
                return 'reviewer must name a coding agent; write it like reviewer = "codex".'
        case "base":
            if not (isinstance(value, str) and _BRANCH.fullmatch(value)):
                return 'base must be the name of a branch; write it like base = "main".'
        case "max_check_retries":
            if type(value) is not int or not 0 <= value <= _MAX_CHECK_RETRIES:
                return f"max_check_retries must be a whole number from 0 to {_MAX_CHECK_RETRIES}."
        case "check" | "set_up" | "teardown" | "preview":
            if not isinstance(value, str) or "\0" in value:
                return f'{key} must be a shell command; write it like {key} = "make {key}".'
            if len(value) > _MAX_COMMAND_CHARACTERS:
                return f"{key} is over {_MAX_COMMAND_CHARACTERS:,} characters; put it in a script."
        case _:
            known = [setting.name for setting in fields(ProjectFile)]
            return f'there is no setting "{one_line(key, 70)}"; {suggestion(key, known)}'
    return None


def _needs_problem(value: Any) -> str | None:
    if not _is_texts(value):
        return 'needs must be a list of capabilities; write it like needs = ["gpu"].'
    if len(set(value)) > _MAX_NEEDS:
        return f"needs has more than {_MAX_NEEDS} capabilities; name fewer."
    for name in value:
        if not NAME.fullmatch(name):
            return f'needs cannot hold "{one_line(name, 70)}"; a capability is one word, like gpu.'
    return None


def _copy_problem(value: Any) -> str | None:
    if not _is_texts(value):
        return 'copy must be a list of files or patterns; write it like copy = [".env"].'
    for pattern in value:
        path = PurePosixPath(pattern)
        outside = path.is_absolute() or pattern.startswith("~/") or {"..", ".git"} & {*path.parts}
        if outside or not path.parts or "\0" in pattern:
            return (
                f'copy cannot hold "{one_line(pattern, 70)}"; name files of the project, from its'
                ' top, like "config/*.local".'
            )
    return None


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(entry, str) for entry in value)
