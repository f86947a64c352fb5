"""Decides where a restore puts the backup's worktrees, and moves them there."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.home import Home
from shiftboss_common.worktree_folders import INSIDE, OUTSIDE


@contextlib.contextmanager
def destinations(staging: Home, home: Home, former: Mapping[str, str]) -> Iterator[dict[str, Path]]:
    """Yield the new place of each of the backup's worktree folders, by its name.

    A folder that this makes outside the home is removed if the restore fails.
    """
    inside = worktree_folders.inside(home)
    places = {name: inside for name in worktree_folders.NAMES if (staging.path / name).is_dir()}
    # Worktrees that return to their old path stay there, since agents store history by path.
    moving = [name for name in places if former.get(name) != str(inside)]
    if not (moving and (parent := worktree_folders.parent_outside(home))):
        yield places
        return
    outside = worktree_folders.make_outside(home, parent)
    try:
        yield places | dict.fromkeys(moving, outside)
    except BaseException:
        shutil.rmtree(outside, ignore_errors=True)
        raise


def move(staging: Home, home: Home, places: Mapping[str, Path]) -> None:
    """Move the worktrees to their places. Those for inside the home stay in the staging folder."""
    inside = worktree_folders.inside(home)
    for name, place in places.items():
        source, target = staging.path / name, staging.path / INSIDE if place == inside else place
        if source != target:
            _merge(source, target, levels=2)
    if outside := set(places.values()) - {inside}:
        (staging.path / OUTSIDE).symlink_to(outside.pop())


def _merge(source: Path, target: Path, levels: int) -> None:
    """Merge `source` into `target`, since both worktree folders can hold the same project."""
    if levels and source.is_dir() and not (source.is_symlink() or target.is_symlink()):
        target.mkdir(mode=0o700, exist_ok=True)
        for entry in list(source.iterdir()):
            _merge(entry, target / entry.name, levels - 1)
        source.rmdir()
        return
    others = (target.with_name(f"{target.name}.kept-{n}") for n in itertools.count(1))
    free = next(path for path in itertools.chain([target], others) if not os.path.lexists(path))
    shutil.move(source, free)
