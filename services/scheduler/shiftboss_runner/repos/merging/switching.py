"""Moves a task's branch and its saved worktree to another commit, in a way that survives a crash.

Refs and files cannot change in one step, and a worktree that is behind its branch would be saved as
a change that undoes the move. So a file in the git folder names the move until it is complete.
"""

import asyncio
import itertools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_common.text.plain import files_named
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.merging import conflicts
from shiftboss_runner.repos.saving import history_filter, staging, uncommitted
from shiftboss_runner.repos.supplied import provenance
from shiftboss_runner.repos.work import HEADS, Work

_PENDING = "shiftboss-switching"


def is_pending(worktree: Path) -> bool:
    return (worktrees.git_folder(worktree) / _PENDING).exists()


async def switch(
    git: Git, work: Work, old: str, new: str, orders: Sequence[str], lock: asyncio.Lock
) -> list[str]:
    """Move the branch, along with `orders` for other refs, and then the files. Return notes."""
    notes = await _copy_left_out(git)
    write_private(worktrees.git_folder(git.directory) / _PENDING, f"{old} {new}".encode())
    await git.change_refs(f"update {HEADS}{work.task.branch} {new} {old}", *orders)
    return notes + await _check_out(git, work, old, new, lock)


async def resume(git: Git, work: Work, lock: asyncio.Lock, scratch: Path) -> list[str]:
    """Complete a move that was interrupted, and return notes."""
    folder, notes = worktrees.git_folder(git.directory), []
    old, new = (folder / _PENDING).read_text().split()
    if await git.commit_of("HEAD") != new:
        (folder / _PENDING).unlink()
        return []
    (folder / "index.lock").unlink(missing_ok=True)
    # A person may have edited files since, which cannot be told from those that were half written.
    tree = await staging.snapshot(git, scratch)
    if tree not in (await git.tree_of(old), await git.tree_of(new)):
        kept = await git.commit(tree, [old], "The files of an interrupted update\n")
        await git.change_refs(f"update {work.refs}kept/{kept} {kept}")
        notes.append(
            f"An update from {work.task.base}, or a rewind, was interrupted, and has been"
            f" completed. The files as they were found are kept as {work.refs}kept/{kept}."
        )
    return notes + await _check_out(git, work, old, new, lock)


async def make_way(git: Git, old: str, new: str) -> None:
    """Move aside the uncommitted files that would make git refuse to go from `old` to `new`."""
    top = git.directory
    filter = history_filter.Filter.of(top)
    changed = {*filter.changed, *await history_filter.left_out(git, filter)}
    of_set_up = [p for p in changed & set(await git.changed_paths(old, new)) if (top / p).is_file()]
    if paths := {*of_set_up, *await _in_the_way(git, old, new)}:
        (worktrees.git_folder(top) / worktrees.SET_UP).unlink(missing_ok=True)
        for path in paths:
            _move_aside(top, path)


async def move_out(worktree: Path, paths: Sequence[str]) -> list[str]:
    """Move ignored files out of a worktree, into one new folder, and return notes."""
    if not paths:
        return []
    copies = worktree.with_name(f"{worktree.name}.copies")
    folder = next(filter(_is_free, (copies / f"ignored-{n}" for n in itertools.count(1))))

    def move() -> None:
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (worktree / path).rename(folder / path)

    await asyncio.to_thread(move)
    names = files_named(uncommitted.summary(paths))
    return [f"What the task's work does not ignore any more was moved to {folder}: {names}."]


async def _check_out(git: Git, work: Work, old: str, new: str, lock: asyncio.Lock) -> list[str]:
    notes = [_move_aside(git.directory, path) for path in await _in_the_way(git, old, new)]
    await git("read-tree", "--reset", "-u", new)
    if (record := provenance.Record.read(git.directory)).changed_by_set_up:
        record.changed_by_set_up = {}  # The reset has undone them.
        record.write(git.directory)
    notes += await submodules.fill(git, work.repository, lock)
    folder = worktrees.git_folder(git.directory)
    # Any file may list dependencies.
    (folder / worktrees.SET_UP).unlink(missing_ok=True)
    (folder / _PENDING).unlink()
    return notes


async def _in_the_way(git: Git, old: str, new: str) -> list[str]:
    """Return the untracked paths that git would overwrite, and the submodules that are removed.

    Git leaves such a submodule's files, which would then be committed as the task's.
    """
    top, before = git.directory, await conflicts.blobs_in(git, old)
    links = await submodules.links_in(git, new)
    removed = (await submodules.links_in(git, old)).keys() - links.keys()
    found = {path for path in removed if (top / path / ".git").exists()}
    for path in (await conflicts.blobs_in(git, new)).keys() - before.keys():
        for name in (*map(str, reversed(Path(path).parents[:-1])), path):
            is_folder = (top / name).is_dir() and not (top / name).is_symlink()
            if name in found or (name in before and not is_folder):
                break
            if os.path.lexists(top / name) and (name == path or not is_folder):
                found.add(name)
                break
    return sorted(found)


async def _copy_left_out(git: Git) -> list[str]:
    """Copy the files in which the task's edit is not committed, since it is mixed with set-up's."""
    top, notes = git.directory, []
    for path, is_written in (await uncommitted.filtered_files(git, [])).items():
        if is_written and (top / path).is_file() and not (top / path).is_symlink():
            kept = shutil.copy2(top / path, _place_for(top, path))
            notes.append(f"What was not committed of {path} is kept in {kept}.")
    return notes


def _move_aside(worktree: Path, path: str) -> str:
    kept = (worktree / path).rename(_place_for(worktree, path))
    return f"{path} was in the way of the update, so it was moved to {kept}."


def _is_free(place: Path) -> bool:
    # What was moved aside earlier may be a link of the task's, which must not be followed.
    return not os.path.lexists(place) and place.parent.resolve() == place.parent


def _place_for(worktree: Path, path: str) -> Path:
    folder = worktree.with_name(f"{worktree.name}.copies")
    places = (folder / f"update-{n}" / path for n in itertools.count(1))
    kept = next(place for place in places if _is_free(place))
    kept.parent.mkdir(parents=True, exist_ok=True)
    return kept
