"""Finds out whether a person still needs a worktree: a process uses it, or it has newer files."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import psutil

from shiftboss_common.git.run import Git
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.saving import tool_output

_LEFT = "shiftboss-left"
_RESTORED = "shiftboss-restored"


def mark_left(worktree: Path) -> None:
    """Record that Shiftboss has finished writing in a worktree, so newer files are a person's."""
    with contextlib.suppress(OSError):  # The worktree is gone, or an earlier time has to do.
        (worktrees.git_folder(worktree) / _LEFT).touch()


async def why_in_use(folder: Path) -> str:
    """Return a clause that names a process which works in the folder or has a file open, or ""."""
    user = await asyncio.to_thread(_user_of, folder.resolve()) if folder.is_dir() else ""
    return user and f"{user} is using it"


async def why_wanted(git: Git, fallback_time: float) -> str:
    """Return a clause on why a worktree that nothing uses is still wanted, or "".

    `fallback_time` is the end of its last run, for a worktree that `mark_left` never saw.
    """
    folder = worktrees.git_folder(git.directory)
    if (folder / "locked").exists():
        return "it is locked with `git worktree lock`"
    left = _time_of(folder / _LEFT) or fallback_time
    arrived = max(left, _time_of(folder / _RESTORED))
    names = (await git("ls-files", "--others", "--modified", "--directory", "-z")).fields
    newer = _newer_files(git.directory, names, left, arrived)
    if path := await asyncio.to_thread(next, newer, None):
        name = one_line(encodable(str(path.relative_to(git.directory))), 200)
        return f"{name} in it has changed since its last run, and is in no commit"
    return ""


def _user_of(folder: Path) -> str:
    for process in map(_process, psutil.pids()):
        with contextlib.suppress(*UNREADABLE):
            if process and _uses(process, folder) and not _is_own(process):
                return f"{one_line(encodable(process.name()), 40)} (process {process.pid})"
    return ""


def _process(pid: int) -> psutil.Process | None:
    # Not `process_iter`, whose cache is shared by all threads.
    with contextlib.suppress(*UNREADABLE):
        return psutil.Process(pid)
    return None


def _uses(process: psutil.Process, folder: Path) -> bool:
    return Path(process.cwd()).is_relative_to(folder) or any(
        Path(file.path).is_relative_to(folder) for file in process.open_files()
    )


def _is_own(process: psutil.Process) -> bool:
    """Return whether this is the runner, or a git of its own, such as one that pages a diff."""
    return process.pid == os.getpid() or (process.ppid() == os.getpid() and process.name() == "git")


def _time_of(marker: Path) -> float:
    return marker.stat().st_mtime if marker.exists() else 0


def _newer_files(top: Path, names: list[str], left: float, arrived: float) -> Iterator[Path]:
    """Yield the files under these paths that were written after `left`, or put there since."""
    pending = [top / name for name in names]
    while pending:
        path = pending.pop()
        with contextlib.suppress(FileNotFoundError, PermissionError):
            is_folder = stat.S_ISDIR((status := path.lstat()).st_mode)
            name = f"{path.relative_to(top)}{'/' * is_folder}"
            if tool_output.kind_of(top, name) == tool_output.Kind.CACHE:
                continue  # Running the tests is enough to write one.
            if is_folder:
                pending += path.iterdir()
                continue
            # A file that is moved in keeps its mtime. But a package cache changes the ctime of a
            # file whenever it links it into another place.
            if status.st_mtime > left or (status.st_nlink == 1 and status.st_ctime > arrived):
                yield path
