"""What a task that works in the user's own directory finds there, and must leave as it is."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftboss_common.home import write_private
from shiftboss_runner.host import projects
from shiftboss_runner.sandbox import macos
from shiftboss_runner.sandbox.git import loans, nested, settings
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.settings import Setting
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.spec import Mount

_MAX_LENT = 32  # Each adds to the time of a start.
_FILE = "git/in-place.json"


@dataclass(frozen=True)
class Found:
    """The repositories in the directory before the run, as paths from its top."""

    lent: list[str]
    others: list[str]  # A sandbox can only read their git folders.
    # Each one's .shiftboss.toml, whose set_up would run unconfined for a later shell task.
    project_files: list[str]
    absent: list[str]  # Those that do not exist.

    @classmethod
    def read(cls, private: Path) -> "Found | None":
        file = private / _FILE
        return cls(**json.loads(file.read_bytes())) if file.exists() else None


async def find(top: Path, private: Path) -> Found:
    """Look for the repositories only once, before the task can add any."""
    if found := Found.read(private):
        return found
    found, commons = Found([], [], [], []), set()
    for folder in await asyncio.to_thread(lambda: dict.fromkeys((top, *nested.find(top)))):
        path = "" if folder == top else str(folder.relative_to(top))
        folders = None if (folder / ".git").is_symlink() else loans.git_folders(folder)
        if folders and folders[1] not in commons and len(found.lent) < _MAX_LENT:
            found.lent.append(path)
            commons.add(folders[1])
        elif os.path.lexists(folder / ".git"):
            found.others.append(path)
        file = str(Path(path, projects.FILE))
        (found.project_files if os.path.lexists(top / file) else found.absent).append(file)
    (private / _FILE).parent.mkdir(parents=True, exist_ok=True)
    write_private(private / _FILE, json.dumps(asdict(found)).encode())
    return found


async def note_what_git_runs(loan: Loan, found: Sequence[Setting]) -> None:
    """Record the settings and hooks among the checkout's files, before the task can change them."""
    hooks = Path(os.path.normpath(loan.top / settings.last(found, "core.hookspath")))
    paths = [path for path in (hooks, *_included(found)) if _is_among_files(path, loan)]
    loan.record.absent = [str(path.relative_to(loan.top)) for path in paths if not path.exists()]
    if hooks in paths and hooks.is_dir():
        name = str(hooks.relative_to(loan.top))
        # No change would be noticed in an untracked folder, such as husky's.
        if not (await loan.real_git()("ls-files", "--", f":(literal){name}")).stdout:
            shutil.copytree(hooks, loan.folder / "hooks", symlinks=True)
            loan.record.covered_hooks = name


def mounts(loan: Loan, found: Sequence[Setting]) -> Iterator[Mount]:
    if name := loan.record.covered_hooks:
        copy = Mount(loan.top / name, loan.folder / "hooks", writable=True)
        yield Mount.of(copy.path) if macos.is_here() else copy
    for file in _included(found):
        if (
            _is_among_files(file, loan)
            and str(file.relative_to(loan.top)) not in loan.record.absent
        ):
            yield Mount.of(file)


def set_aside_new(top: Path, absent: Iterable[Path]) -> Iterator[str]:
    """Rename the settings and hooks that were absent before the run, and yield notes."""
    for name in (path.relative_to(top) for path in absent if os.path.lexists(path)):
        # The task may have made a link of any folder on the way.
        first = next((part for part in reversed(name.parents) if (top / part).is_symlink()), name)
        new = nested.set_aside(Folder(top), str(first))
        yield f"{top / first} is new and could run code as you, so it was renamed {new}."


def _included(found: Sequence[Setting]) -> set[Path]:
    named = (
        one.file.parent / os.path.expanduser(one.value)  # noqa: PTH111
        for one in found
        if one.file and re.fullmatch(r"include(if\..*)?\.path", one.key)
    )
    return {Path(os.path.normpath(path)) for path in named}


def _is_among_files(path: Path, loan: Loan) -> bool:
    is_inside = loan.top in path.parents and not path.is_relative_to(loan.common)
    return is_inside and Path(os.path.realpath(path)) == path
