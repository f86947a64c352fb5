"""Which of the repositories inside a checkout are the user's or Shiftboss's, and not a task's."""

import json
import os
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.sandbox.git import loans

_LINK = "160000 "
_TRUSTED = "shiftboss-submodules"  # In a worktree's git folder.


async def links(git: Git) -> list[str]:
    """Return the paths at which the index has a submodule."""
    entries = (await git("ls-files", "--stage", "-z")).fields
    return sorted({entry.split("\t", 1)[1] for entry in entries if entry.startswith(_LINK)})


async def checked_out(git: Git) -> list[str]:
    """Return the submodules at all depths. No task may have written the checkout."""
    found = []
    for path in await links(git) if (git.directory / ".gitmodules").exists() else ():
        if is_checked_out(git.directory / path):
            found += [path, *(f"{path}/{inner}" for inner in await checked_out(git.at(path)))]
    return found


def is_checked_out(folder: Path) -> bool:
    is_real = Path(os.path.realpath(folder / ".git")) == folder / ".git"
    return is_real and (folder / ".git").exists() and loans.git_folders(folder) is not None


def trusted(worktree: Path) -> list[str]:
    """Return the submodules that Shiftboss has checked out in a worktree."""
    file = _file_of(worktree)
    return list(json.loads(file.read_bytes())) if file and file.exists() else []


def set_trusted(worktree: Path, paths: list[str]) -> None:
    if (file := _file_of(worktree)) and sorted(set(paths)) != trusted(worktree):
        write_private(file, json.dumps(sorted(set(paths))).encode())


def _file_of(worktree: Path) -> Path | None:
    folders = loans.git_folders(worktree)
    return folders[0] / _TRUSTED if folders else None
