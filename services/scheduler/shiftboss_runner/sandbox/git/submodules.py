"""Which of the repositories inside a worktree are Shiftboss's clones, and so not a task's own."""

import json
import os
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.sandbox.git import loans

_LINK = "160000 "
_TRUSTED = "shiftboss-submodules"  # In a worktree's git folder.


async def trusted(git: Git) -> list[str]:
    """Return the paths of a worktree's trusted submodules, at all depths."""
    if not (folders := loans.git_folders(git.directory)):
        return []
    if not (file := folders[0] / _TRUSTED).exists():  # No sandbox has had the worktree yet.
        set_trusted(folders[0], await _checked_out(git))
    known: list[str] = json.loads(file.read_bytes())
    # Where one has gone, a task may later make a repository of its own.
    if (present := [path for path in known if _is_checked_out(git.directory / path)]) != known:
        set_trusted(folders[0], present)
    return present


async def trust(git: Git, path: str) -> None:
    """Add a submodule that has just been cloned into a worktree, with those inside it."""
    if (folders := loans.git_folders(git.directory)) and _is_checked_out(git.directory / path):
        inner = [f"{path}/{deeper}" for deeper in await _checked_out(git.at(path))]
        set_trusted(folders[0], [*await trusted(git), path, *inner])


def set_trusted(git_folder: Path, paths: list[str]) -> None:
    write_private(git_folder / _TRUSTED, json.dumps(sorted(set(paths))).encode())


async def _checked_out(git: Git) -> list[str]:
    if not (git.directory / ".gitmodules").exists():
        return []
    entries, found = (await git("ls-files", "--stage", "-z")).fields, []
    for path in {entry.split("\t", 1)[1] for entry in entries if entry.startswith(_LINK)}:
        if _is_checked_out(git.directory / path):
            found += [path, *(f"{path}/{inner}" for inner in await _checked_out(git.at(path)))]
    return found


def _is_checked_out(folder: Path) -> bool:
    is_real = Path(os.path.realpath(folder / ".git")) == folder / ".git"
    return is_real and (folder / ".git").exists() and loans.git_folders(folder) is not None
