"""Undoes what a command did to a detached worktree, except to the files that git ignores."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.saving import letter_case


async def untracked(top: Git) -> set[str]:
    """Return the files and folders that git neither tracks nor ignores, also in submodules."""
    found = set()
    async for git in _with_submodules(top):
        files, folders = await _untracked(git)
        paths = [*files, *(inner for folder in folders for inner in _folders_in(folder))]
        found |= {str(path.relative_to(top.directory)) for path in paths}
    return found


async def has_changes(top: Git) -> bool:
    """Return whether a tracked file differs from its commit, also in submodules."""
    status = ("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked")
    return any([(await git(*status)).text async for git in _with_submodules(top)])


async def reset(git: Git, commit: str, kept: Collection[Path]) -> None:
    """Return a worktree and its submodules to a commit, and delete untracked files not `kept`."""
    # Detach first, or the reset would move a branch that the command switched to.
    await git("update-ref", "--no-deref", "HEAD", commit)
    await git("reset", "-q", "--hard")
    # A deleted .gitignore reveals more files.
    while await asyncio.to_thread(_delete, *await _untracked(git), kept):
        pass
    for path, link in (await submodules.links(git)).items():
        await reset(git.at(path), link, kept)


async def switch(git: Git, old: str, new: str) -> None:
    """Check another commit out, and delete the folders that only the old one has.

    Ignored files would keep such a folder, and Python, for one, imports it as a package.
    """
    before, after = [
        set((await git("ls-tree", "-r", "-d", "-z", "--name-only", commit)).fields)
        for commit in (old, new)
    ]
    await git("checkout", "-q", "--force", "--detach", new)
    key = await letter_case.key_for(git)
    staying = set(map(key, after))
    for folder in (git.directory / name for name in before if key(name) not in staying):
        if folder.is_dir() and folder.resolve() == folder:
            await asyncio.to_thread(shutil.rmtree, folder)


async def _with_submodules(git: Git) -> AsyncIterator[Git]:
    yield git
    for path in await submodules.links(git):
        async for inner in _with_submodules(git.at(path)):
            yield inner


async def _untracked(git: Git) -> tuple[list[Path], list[Path]]:
    """Return the untracked files and nested repositories, and the outermost untracked folders."""
    listing = ("ls-files", "--others", "--exclude-standard", "-z")
    files, outermost = (await git(*listing)).fields, (await git(*listing, "--directory")).fields
    folders = [git.directory / name for name in outermost if name.endswith("/")]
    return [git.directory / name for name in files], folders


def _delete(files: list[Path], folders: list[Path], kept: Collection[Path]) -> bool:
    """Delete the files, and the folders that are then empty. Return whether there was a file."""
    doomed = [path for path in files if path not in kept]
    for path in doomed:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    for folder in (inner for top in folders if top not in files for inner in _folders_in(top)):
        if folder not in kept:
            with contextlib.suppress(OSError):  # It holds a file that stays.
                folder.rmdir()
    return bool(doomed)


def _folders_in(top: Path) -> list[Path]:
    """Return a folder and those in it, the inner ones first."""
    return [Path(folder) for folder, _, _ in os.walk(top, topdown=False)]
