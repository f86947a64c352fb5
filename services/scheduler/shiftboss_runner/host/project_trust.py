"""Keeps commands that a sandboxed task may have put in a .shiftboss.toml from running outside one.

A task in place writes beside the user, and nothing shows which of them wrote a file. So the file is
never touched. Its commands need a sandbox until the user confirms them, or changes the file.
"""

import contextlib
import hashlib
import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home, write_private
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import MIB
from shiftboss_runner.host import projects
from shiftboss_runner.host.mcp_servers import Servers
from shiftboss_runner.host.projects import ProjectFile

FOLDER = "in-place"  # In the home.
_NO_COMMANDS = ["", "", "", ""]
_ANY = "unreadable"  # Matches every version, since the file's mode can change without its content.
# By file, its version and commands before a run, or None if those were not trusted.
Before = dict[str, list[object] | None]


def watch(home: Home, private: Path, files: Iterable[Path]) -> None:
    """Record the files that a task could write, before it starts. `private` is its own folder."""
    if not (record := _path(home, "run", private)).exists():
        running = list(_running(home))
        before = {}
        for file in files:
            commands = _commands_in(file)
            is_trusted = commands is not None and _is_trusted(home, running, file, commands)
            before[str(file)] = [_version(file), commands] if is_trusted else None
        home.folder(FOLDER)
        write_private(record, json.dumps({"private": str(private), "before": before}).encode())


def end_watch(home: Home, private: Path) -> list[str]:
    """Record the files that the task may have written, and return notes for the user."""
    notes, record = [], _path(home, "run", private)
    for name, before in _read(record).get("before", {}).items():
        file = Path(name)
        version, commands = _version(file), _commands_in(file)
        is_same = before and before[1] == commands
        if before and file.is_symlink():  # A later task could change what a new link leads to.
            is_same = before == [version, commands]
        if version and not is_same:
            write_private(_path(home, "unconfirmed", file), version.encode())
            if commands and not _is_trusted(home, [], file, commands):
                notes.append(_explanation(home, file, commands))
    record.unlink(missing_ok=True)
    return notes


def check(home: Home, project: Path, settings: ProjectFile) -> None:
    """Raise unless the commands just read from a project's file may run outside a sandbox."""
    file, commands = projects.settings_file(project), _commands(settings)
    file = file.parent.resolve() / file.name
    if not _is_trusted(home, list(_running(home)), file, commands):
        raise FailedPrecondition(encodable(_explanation(home, file, commands)))


def check_servers(home: Home, project: Path, servers: Servers) -> None:
    """Raise unless the user has confirmed that these MCP servers may run outside a sandbox.

    Any version needs that, since one may also arrive with a merge or a checkout.
    """
    file = projects.settings_file(project)
    file = file.parent.resolve() / file.name
    record = _path(home, "confirmed-servers", file, json.dumps(servers, sort_keys=True))
    if servers and not record.exists():
        home.folder(FOLDER)
        raise FailedPrecondition(
            encodable(
                f"The MCP servers in {file} are new or changed, and would run outside a sandbox."
                " Use --sandbox, or read them and, if they are right, run"
                f" `{shlex.join(['touch', str(record)])}`."
            )
        )


def confirm(home: Home, file: Path, settings: ProjectFile) -> None:
    home.folder(FOLDER)
    _path(home, "confirmed", file.parent.resolve() / file.name, *_commands(settings)).touch()


def _is_trusted(home: Home, running: list[Before], file: Path, commands: list[str]) -> bool:
    if commands == _NO_COMMANDS or _path(home, "confirmed", file, *commands).exists():
        return True
    for before in (files[str(file)] for files in running if str(file) in files):
        if not before or before[1] != commands:
            return False
    record = _path(home, "unconfirmed", file)
    return not record.exists() or record.read_text() not in (_version(file), _ANY)


def _explanation(home: Home, file: Path, commands: list[str]) -> str:
    command = shlex.join(["touch", str(_path(home, "confirmed", file, *commands))])
    return (
        f"{file} got its commands while a sandboxed task could write it, so they run only in a"
        f" sandbox on this machine. Read them, and if they are right, run `{command}`."
    )


def _running(home: Home) -> Iterator[Before]:
    """Yield what each task that is still at work found."""
    for record in filter(None, map(_read, (home.path / FOLDER).glob("run-" + "?" * 32))):
        if (private := Path(record["private"])).exists():
            yield record["before"]
        else:
            end_watch(home, private)


def _read(record: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError):
        return dict(json.loads(record.read_bytes()))
    return {}


def _path(home: Home, kind: str, path: Path, *more: str) -> Path:
    digest = hashlib.sha256(json.dumps([str(path), *more]).encode()).hexdigest()
    return home.path / FOLDER / f"{kind}-{digest[:32]}"


def _commands(settings: ProjectFile) -> list[str]:
    return [settings.set_up, settings.check, settings.teardown, settings.preview]


def _commands_in(file: Path) -> list[str] | None:
    with contextlib.suppress(ShiftbossError):
        return _commands(projects.read(file))
    return None


def _version(file: Path) -> str:
    """Return a digest of a file, or of a link itself. It is "" if there is neither."""
    if file.is_symlink():
        return "link " + hashlib.sha256(bytes(file.readlink())).hexdigest()
    if not file.is_file():
        return ""
    with contextlib.suppress(PermissionError), file.open("rb") as opened:
        return hashlib.sha256(opened.read(MIB + 1)).hexdigest()
    return _ANY
