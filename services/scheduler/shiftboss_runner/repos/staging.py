"""Stages all that is left in a worktree, with the repositories inside it."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos import copies, submodules, worktrees
from shiftboss_runner.repos.work import Work


async def stage(git: Git, *, left_out: Collection[str] | None = None) -> list[str]:
    """Stage everything but ignored and copied files. Return the untracked repositories met.

    `git add` would record only a pointer to such a repository, so its files are taken instead.
    """
    left_out = copies.copied(git.directory) if left_out is None else left_out
    # A merge or a rebase updates a submodule's gitlink but not its checkout, so staging the
    # checkout would undo the update.
    links = await submodules.untouched(git)
    await git("add", "--update")
    if entries := [
        f"{submodules.LINK_MODE} {commit}\t{path}"
        for path, commit in links.items()
        if (git.directory / path).is_dir()
    ]:
        await git("update-index", "-z", "--index-info", input=_z(entries))
    files, nested = await _untracked(git, "", "--others")
    if new := [path for path in files if path not in left_out]:
        await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=_z(new))
    await unstage_copies(git)
    return nested


async def snapshot(git: Git, scratch: Path) -> str:
    """Return the tree that saving would commit. The worktree's files and index stay as they are."""
    index = scratch / "index"
    with contextlib.suppress(FileNotFoundError):
        # Keep the mtime, which git uses to decide which index entries it can trust.
        shutil.copy2(worktrees.git_folder(git.directory) / "index", index)
    git = replace(git, index=index)
    try:
        await stage(git)
    except FailedPrecondition:  # A running task may have deleted a file as it was being read.
        await stage(git)
    return (await git("write-tree")).text


async def unstage_copies(git: Git) -> None:
    """Unstage any copied files that the agent has staged."""
    if copied := copies.copied(git.directory):
        added = await git(
            "diff", "--cached", "--name-only", "--no-renames", "--diff-filter=A", "-z"
        )
        if staged := [path for path in added.fields if path in copied]:
            await git("update-index", "--force-remove", "-z", "--stdin", input=_z(staged))


async def commit_submodules(git: Git, original: Git, work: Work, message: str) -> list[str]:
    """Commit what is left in each submodule, keep its commits in `original`, and return notes."""
    notes = []
    for path in await submodules.links(git):
        inner = git.at(path)
        if not ((inner.directory / ".git").exists() and (head := await inner.commit_of("HEAD"))):
            continue
        destination = (
            original.at(path) if (original.directory / path / ".git").exists() else original
        )
        notes += await commit_submodules(inner, destination, work, message)
        await stage(
            inner, left_out={p.removeprefix(f"{path}/") for p in copies.copied(git.directory)}
        )
        if (tree := (await inner("write-tree")).text) != await inner.tree_of(head):
            head = await inner.commit(tree, [head], message)
            await inner("update-ref", "HEAD", head)
        if not await destination.commit_of(head) and await keep_history(
            inner, destination, work.refs
        ):
            place = "your checkout of it" if work.is_mirrored else destination.directory
            notes.append(
                f"The submodule {path} has work of its own, which is kept in {place} as"
                f" {work.refs}kept/{head}. Push it from there before you share the task's branch."
            )
    return notes


async def keep_history(inner: Git, destination: Git, refs: str) -> bool:
    """Fetch the commits of an inner repository, unless its remotes have them all."""
    head = await inner.commit_of("HEAD")
    if not (head and (await inner("rev-list", "-1", head, "--not", "--remotes")).text):
        return False
    await destination.fetch(str(inner.directory), f"HEAD:{refs}kept/{head}")
    return True


async def _untracked(git: Git, prefix: str, *which: str) -> tuple[list[str], list[str]]:
    files, nested = [], []
    for path in (await git("ls-files", *which, "--exclude-standard", "-z")).fields:
        if path.endswith("/"):
            more, deeper = await _untracked(git.at(path), prefix + path, "--others", "--cached")
            files += more
            nested += [prefix + path, *deeper]
        else:
            files.append(prefix + path)
    return files, nested


def _z(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
