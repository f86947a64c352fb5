"""Finds the ignored files that a worktree's set-up can recreate, so that a backup can skip them."""

import asyncio
import hashlib
import itertools
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees

_RESTORED = "shiftboss-restored"


async def untracked(git: Git) -> set[Path]:
    """Return the untracked files and folders, ignored or not. Call this just before set-up."""
    return set(map(Path, (await git("ls-files", "--others", "--directory", "-z")).fields))


async def mark_set_up(git: Git, before: set[Path]) -> None:
    """Record that set-up has passed, and a fingerprint of each ignored path that it made."""
    # Set-up may add ignore rules, so an ignored path can be above or below one that was there.
    above = {parent for path in before for parent in path.parents}
    made = [p for p in await _ignored(git) - above if before.isdisjoint([p, *p.parents])]
    fingerprints = await asyncio.to_thread(_fingerprints, git.directory, made)
    records = (f"{fingerprint} {path}" for path, fingerprint in fingerprints.items())
    marker = worktrees.git_folder(git.directory) / worktrees.SET_UP
    marker.write_bytes(os.fsencode("\0".join(records)))


def mark_restored(worktree: Path) -> None:
    """Mark a worktree as restored, so that its set-up runs again."""
    folder = worktrees.git_folder(worktree)
    (folder / _RESTORED).touch()
    (folder / worktrees.SET_UP).unlink(missing_ok=True)


def lacks_set_up(worktree: Path) -> bool:
    """Return whether a worktree was restored, and has not been set up since."""
    folder = worktrees.git_folder(worktree)
    return (folder / _RESTORED).exists() and not (folder / worktrees.SET_UP).exists()


async def reproducible(git: Git) -> set[Path]:
    """Return the ignored files and folders that set-up made, and that have not changed since.

    A folder with any change is kept whole. Restored with only its changed files, it would look
    installed or broken to the next set-up.
    """
    marker = worktrees.git_folder(git.directory) / worktrees.SET_UP
    records = os.fsdecode(marker.read_bytes()).split("\0") if marker.exists() else []
    then = {Path(path): was for was, _, path in (record.partition(" ") for record in records)}
    now = _fingerprints(git.directory, then.keys() & await _ignored(git))
    return {git.directory / path for path in now if now[path] == then[path]}


async def _ignored(git: Git) -> set[Path]:
    """Return the ignored files, and the ignored folders without their contents."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    listed = sorted((await git("ls-files", *options, check=False)).fields)
    # git also lists a folder that is not ignored, just before its contents, if all of those are.
    pairs = itertools.pairwise([*listed, ""])
    return {Path(one) for one, after in pairs if not (one[-1] == "/" and after.startswith(one))}


def _fingerprints(top: Path, paths: Collection[Path]) -> dict[Path, str]:
    """Return a hash of the metadata under each path. Omit a path that cannot be read in full."""
    found = {}
    for path in paths:
        digest = hashlib.sha256()
        try:
            for line in _metadata(top, path):
                digest.update(os.fsencode(line))
        except OSError:
            continue
        found[path] = digest.hexdigest()
    return found


def _metadata(top: Path, start: Path) -> Iterator[str]:
    # Strings, since pathlib takes several times as long over a tree of dependencies.
    pending = [str(start)]
    while pending:
        path = pending.pop()
        status = os.lstat(f"{top}/{path}")
        if stat.S_ISDIR(status.st_mode):
            # Not a folder's time, which even a temporary file changes.
            yield f"{path}\0{status.st_mode}\0"
            names = os.listdir(f"{top}/{path}")  # noqa: PTH208
            pending += (f"{path}/{name}" for name in sorted(names))
        else:
            # Not ctime, which changes whenever a package cache links the file into another place.
            facts = (status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns)
            yield f"{path}\0{facts}\0"
