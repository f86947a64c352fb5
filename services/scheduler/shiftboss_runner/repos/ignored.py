"""Finds the ignored files that a worktree's set-up can recreate, so that a backup can skip them."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.text.units import KIB, MIB
from shiftboss_runner.repos import copies, worktrees

# An ignored file or folder that a task made is taken for build output if it is larger than this.
_MOST_KEPT_BYTES = 4 * MIB
_LEAST_FILE_BYTES = KIB  # So that counting stops early in a tree of many empty files.
_BEFORE = "shiftboss-before-set-up"
_RESTORED = "shiftboss-restored"


async def before_set_up(git: Git) -> None:
    """Record the ignored files that exist before the first set-up, and so are not its output."""
    if not (before := worktrees.git_folder(git.directory) / _BEFORE).exists():
        _write(before, await _entries(git))


async def mark_set_up(git: Git) -> None:
    """Record that set-up has passed, and what it made."""
    folder = worktrees.git_folder(git.directory)
    _write(folder / worktrees.SET_UP, await _entries(git) - _read(folder / _BEFORE))


def mark_restored(worktree: Path) -> None:
    """Mark a worktree as restored, so that its set-up runs again."""
    folder = worktrees.git_folder(worktree)
    (folder / _RESTORED).touch()
    for name in (_BEFORE, worktrees.SET_UP):
        (folder / name).unlink(missing_ok=True)


def lacks_set_up(worktree: Path) -> bool:
    """Return whether a worktree was restored, and has not been set up since."""
    folder = worktrees.git_folder(worktree)
    return (folder / _RESTORED).exists() and not (folder / worktrees.SET_UP).exists()


async def reproducible(git: Git) -> set[Path]:
    """Return the files and folders to skip, in a worktree whose project has a set-up command."""
    top, folder = git.directory, worktrees.git_folder(git.directory)
    entries, made = await _entries(git), set[str]()
    if (folder / worktrees.SET_UP).exists():
        made = _read(folder / worktrees.SET_UP)
    elif (folder / _BEFORE).exists():
        # Set-up is unfinished, and partial output would mislead the next attempt.
        made = entries - _read(folder / _BEFORE)
    # Agents make worktrees of their own in ignored folders, and those can hold uncommitted work.
    kept = {top / path for path in copies.copied(top)} | set(await worktrees.checkouts(git))
    above_kept = {parent for path in kept for parent in path.parents}
    skipped = (top / entry for entry in entries if entry in made or _is_large(top / entry))
    return {part for path in skipped for part in _all_but(path, kept, above_kept)}


async def _entries(git: Git) -> set[str]:
    """Return the ignored files, and the ignored folders with a slash and without their contents."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    listed = sorted((await git("ls-files", *options, check=False)).fields)
    # git also lists a folder that is not ignored, just before its contents, if all of those are.
    pairs = itertools.pairwise([*listed, ""])
    return {entry for entry, after in pairs if not (entry[-1] == "/" and after.startswith(entry))}


def _is_large(path: Path) -> bool:
    return any(total > _MOST_KEPT_BYTES for total in itertools.accumulate(_sizes(path)))


def _sizes(path: Path) -> Iterator[int]:
    try:
        yield max(path.lstat().st_size, _LEAST_FILE_BYTES)
        for entry in _contents(path):
            yield from _sizes(entry)
    except OSError:  # A running task has removed it.
        return


def _all_but(path: Path, kept: Collection[Path], above_kept: Collection[Path]) -> Iterator[Path]:
    if path in above_kept:
        for entry in _contents(path):
            yield from _all_but(entry, kept, above_kept)
    elif path not in kept:
        yield path


def _contents(path: Path) -> list[Path]:
    try:
        return [] if path.is_symlink() else list(path.iterdir())
    except OSError:
        return []


def _read(file: Path) -> set[str]:
    return set(os.fsdecode(file.read_bytes()).split("\0")) if file.exists() else set()


def _write(file: Path, entries: Iterable[str]) -> None:
    file.write_bytes(os.fsencode("\0".join(entries)))
