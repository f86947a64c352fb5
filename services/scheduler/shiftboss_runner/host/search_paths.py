"""Builds a worktree's PATH, on which no program runs another checkout's code.

A folder in a checkout is replaced by its counterpart. Any folder can also get a front: a folder of
shims and an overlay, which `prepare` makes, and which is searched first.
"""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_runner.host import interpreters, overlays, worktree_files
from shiftboss_runner.host.counterparts import Counterparts
from shiftboss_runner.host.interpreters import Interpreter

SOURCE = "source"  # In a front: the folder that it is for.
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")  # Large, and with nothing of a project's.
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile")
# pip starts a script like this if the interpreter's path does not fit in a first line.
_INDIRECT_SHEBANG = b"#!/bin/sh\n'''exec' "
_HEAD_BYTES = 512
# These manage other environments, which they locate by their own Python or link to it.
_MANAGERS = re.compile(r"conda(-.+)?|mamba|pipx")


def translated(path: str, counterparts: Counterparts) -> str:
    found = []
    for entry in _entries(path):
        counterpart, front = counterparts.of(entry), _front(counterparts, entry) / "bin"
        fronts = [str(front)] if front.is_dir() else []
        # A set-up may have linked the checkout's .venv, which only its front makes safe.
        if counterpart != entry and not (fronts and _is_same(counterpart, entry)):
            found.append(counterpart)
        found += fronts
        if counterpart == entry or counterparts.is_in_dotfiles(entry):
            found.append(entry)
    return os.pathsep.join(found)


def virtual_environment(path: str, counterparts: Counterparts) -> str:
    """Return the environment into which installers should write, or "" to let them choose."""
    for entry in _entries(path):
        if entry.startswith("/") and interpreters.is_environment(Path(entry).parent):
            counterpart, front = counterparts.of(entry), _front(counterparts, entry)
            if counterpart == entry or _is_same(counterpart, entry):
                return str(front) if interpreters.is_environment(front) else ""
            # If it were set to the overlay, uv would pass over a .venv that the set-up makes.
            own = Path(counterpart).parent
            return str(own) if (own / "pyvenv.cfg").exists() else ""
    return ""


def missing(path: str, counterparts: Counterparts) -> list[str]:
    """Return the checkout's folders on a PATH that the worktree has no counterpart of."""
    entries = filter(os.path.isdir, _entries(path))
    return [entry for entry in entries if not os.path.lexists(counterparts.of(entry))]


def fronts_of(worktree: Path) -> list[Path]:
    return sorted(file.parent for file in worktree_files.folder(worktree).glob(f"*/{SOURCE}"))


def prepare(variables: Mapping[str, str], counterparts: Counterparts, directory: Path) -> None:
    """Make the fronts for the user's PATH. `directory` is where the user would run Python."""
    folders = [Path(entry) for entry in _entries(variables["PATH"]) if entry.startswith("/")]
    fronts = _Fronts(counterparts, variables, directory)
    is_python_project = any(
        any(counterparts.worktree.glob(depth + name))
        for depth in ("", "*/")
        for name in _PYTHON_MANIFESTS
    )
    # An environment may have no pip, as uv's do, and then a later Python's is run.
    path = os.pathsep.join(map(str, folders))
    with_pip = {
        Path(pip).parent for name in ("pip", "pip3") if (pip := shutil.which(name, path=path))
    }
    has_base = False
    for folder in dict.fromkeys(folders):
        is_environment = interpreters.is_environment(folder.parent)
        if (is_environment or is_python_project) and (python := fronts.interpreter(folder)):
            is_used = is_environment or not has_base or folder in with_pip
            if is_used or overlays.leads_to_checkout(python, counterparts):
                fronts.add_overlay(folder, python, folders)
            has_base |= not is_environment
    for folder in folders:
        if str(folder) not in _SYSTEM and counterparts.of(str(folder)) == str(folder):
            fronts.add_shims_for_links(folder)


class _Fronts:
    def __init__(
        self, counterparts: Counterparts, variables: Mapping[str, str], directory: Path
    ) -> None:
        self._counterparts = counterparts
        self._variables = variables
        self._directory = directory
        self._tool_pythons: dict[Path, Path | None] = {}

    def interpreter(self, folder: Path) -> Interpreter | None:
        return interpreters.in_folder(folder, self._variables, self._directory)

    def add_overlay(self, folder: Path, python: Interpreter, on_path: list[Path]) -> None:
        """Give a Python an overlay, and make its scripts run in that."""
        own = self._overlay(folder, python)
        for source in dict.fromkeys([python.executable.parent, *python.script_folders]):
            # A version manager's folder of shims stands for folders that are not on the PATH.
            place = source if source in on_path else folder
            for program in _programs(source):
                if _belongs_in_overlay(program, python.executable.parent):
                    self._shim(place, program.name, own, program)
        leaves_path = self._counterparts.of(str(folder)) != str(folder)
        if leaves_path and interpreters.is_environment(folder.parent):
            for program in _programs(folder):
                self._shim(folder, program.name, program)

    def add_shims_for_links(self, folder: Path) -> None:
        """Redirect the programs that `ln -s`, `npm link` or `pipx install -e` put in a folder."""
        for link in _programs(folder, links_only=True):
            target = link.resolve()
            if _belongs_in_overlay(target, target.parent) and (
                python := self._tool_python(target.parent)
            ):
                self._shim(folder, link.name, python, target)
            elif self._counterparts.is_in_dotfiles(str(target)):
                continue
            elif (counterpart := self._counterparts.of(str(target))) != str(target):
                self._shim(folder, link.name, Path(counterpart))

    def _tool_python(self, folder: Path) -> Path | None:
        """Return the overlay's Python for a tool's environment, if that leads to the checkout."""
        if folder not in self._tool_pythons:
            python = interpreters.is_environment(folder.parent) and self.interpreter(folder)
            self._tool_pythons[folder] = None
            if python and overlays.leads_to_checkout(python, self._counterparts):
                self._tool_pythons[folder] = self._overlay(folder, python)
        return self._tool_pythons[folder]

    def _overlay(self, folder: Path, python: Interpreter) -> Path:
        front = self._made(folder)
        overlays.make(front, python, self._counterparts)
        return front / "bin" / "python"

    def _shim(self, folder: Path, name: str, *command: Path) -> None:
        """Write a shim, unless there is one, or a program that has been installed in its place."""
        if not os.path.lexists(shim := self._made(folder) / "bin" / name):
            line = shlex.join(map(str, command))
            worktree_files.write(shim, f'#!/bin/sh\nexec {line} "$@"\n', executable=True)

    def _made(self, folder: Path) -> Path:
        front = _front(self._counterparts, str(folder))
        if not (front / SOURCE).exists():
            worktree_files.write(front / SOURCE, str(folder))
        return front


def _entries(path: str) -> list[str]:
    """Return a PATH's folders. For a task that another task queued, undo that one's fronts."""
    found = []
    for entry in path.split(os.pathsep):
        front = Path(entry).parent
        source = front / SOURCE
        is_front = front.parent.suffix == worktree_files.SUFFIX and source.is_file()
        found.append(os.fsdecode(source.read_bytes()) if is_front else entry)
    return list(dict.fromkeys(found))


def _front(counterparts: Counterparts, entry: str) -> Path:
    name = hashlib.sha256(bytes(Path(entry))).hexdigest()[:8]
    return worktree_files.folder(counterparts.worktree) / name


def _is_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _programs(folder: Path, *, links_only: bool = False) -> Iterator[Path]:
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        entries = [one.path for one in listing if one.is_symlink() or not links_only]
    runnable = (path for path in entries if os.access(path, os.X_OK))
    return map(Path, filter(os.path.isfile, runnable))


def _belongs_in_overlay(program: Path, folder: Path) -> bool:
    return not _MANAGERS.fullmatch(program.name) and _is_script_of(program, folder)


def _is_script_of(program: Path, folder: Path) -> bool:
    """Return whether a program is a script that is run by a Python in a folder."""
    try:
        with program.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    if head.startswith(_INDIRECT_SHEBANG):
        return _is_same(str(program.resolve().parent), str(folder))
    named = head.startswith(b"#!") and head[2:].partition(b"\0")[0].split()
    python = Path(os.fsdecode(named[0]) if named else "")
    return python.name.startswith(("python", "pypy")) and _is_same(str(python.parent), str(folder))
