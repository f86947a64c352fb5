"""Repairs git's links between a worktree and its repository after the home has moved."""

import os
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common.git.run import Git

POINTER = "gitdir: "


def linked_folders(top: Path) -> Iterator[Path]:
    """Yield each worktree and submodule at or below a folder, the inner ones first."""
    for folder, _, files in os.walk(top, topdown=False):
        if ".git" in files and not Path(folder, ".git").is_symlink():
            yield Path(folder)


def named_in(file: Path) -> Path:
    return Path(os.fsdecode(file.read_bytes()).removeprefix(POINTER).removesuffix("\n"))


def known_as(worktree: Path) -> Path | None:
    """Return the path that the repository has on record for a linked worktree, if any."""
    try:
        its_own = worktree / named_in(worktree / ".git")
        return Path(os.path.normpath(its_own / named_in(its_own / "gitdir"))).parent
    except (OSError, ValueError):
        return None


def is_stale_copy(worktree: Path) -> bool:
    """Return whether the repository's entry for this worktree points to another live folder."""
    if (other := known_as(worktree)) is None or known_as(other) != other:
        return False
    ours, theirs = (folder / named_in(folder / ".git") for folder in (worktree, other))
    return ours.samefile(theirs) and not other.samefile(worktree)


async def attach(git: Git, worktree: Path, entry: Path) -> None:
    """Link a folder of files and one of git's entries for a worktree to each other."""
    (worktree / ".git").write_bytes(os.fsencode(f"{POINTER}{entry}\n"))
    await point_back(git, worktree)


async def point_back(git: Git, worktree: Path) -> None:
    """Record a worktree's new path in its repository, and those of the checkouts nested in it."""
    if (former := known_as(worktree)) is None or former == worktree:
        return
    outer = (worktree / named_in(worktree / ".git")).resolve()
    # The worktree's own link comes last, so all is repeated after a crash.
    for folder in linked_folders(worktree):
        its_own = (folder / named_in(folder / ".git")).resolve()
        if known_as(folder) == former / folder.relative_to(worktree):
            (its_own / "gitdir").write_bytes(os.fsencode(f"{folder / '.git'}\n"))
        elif outer in its_own.parents and its_own.is_dir():
            await git.at("/")("config", "-f", str(its_own / "config"), "core.worktree", str(folder))
