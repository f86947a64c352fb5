"""Checks out a worktree's submodules, from the user's own checkout where that has them."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.run import Git
from shiftboss_runner.host import layouts
from shiftboss_runner.repos.equipping import git_settings

LINK_MODE = "160000"
AS_GIVEN = "refs/shiftboss/as-given"


async def links(git: Git) -> dict[str, str]:
    """Return the path and commit of each submodule link (gitlink) in the index."""
    entries = (await git("ls-files", "--stage", "-z")).fields
    found = (entry.split("\t", 1) for entry in entries if entry.startswith(LINK_MODE))
    return {path: head.split(" ")[1] for head, path in found}


async def links_in(git: Git, commit: str) -> dict[str, str]:
    """Return the submodule links in a commit, or none if the commit is missing."""
    entries = (await git("ls-tree", "-r", "-d", "-z", commit, check=False)).fields
    found = (entry.split("\t", 1) for entry in entries if entry.startswith(LINK_MODE))
    return {path: head.split(" ")[2] for head, path in found}


async def untouched(git: Git) -> dict[str, str]:
    """Return the links of the submodules whose HEAD has not moved since their checkout."""
    found = {}
    for path, commit in (
        await links(git) if (git.directory / ".gitmodules").exists() else {}
    ).items():
        inner = git.at(path)
        if await inner.commit_of(AS_GIVEN) == await inner.commit_of("HEAD"):
            found[path] = commit
    return found


async def is_checked_out(inner: Git) -> bool:
    return (inner.directory / ".git").exists() and bool(await inner.commit_of(AS_GIVEN))


async def fill(git: Git, original: Path, lock: asyncio.Lock) -> list[str]:
    """Check out the submodules. A failure only returns a note, as the task may not need them."""
    notes: list[str] = []
    if not (git.directory / ".gitmodules").exists():
        return notes
    for path, commit in (await links(git)).items():
        theirs, ours = git.at(layouts.checkout(original) / path), git.at(path)
        try:
            if is_guarded(git):
                await _check_own(ours)
            if (theirs.directory / ".git").exists() and await theirs.commit_of(commit):
                await _clone(theirs, ours, commit)
                notes += await fill(ours, theirs.directory, lock)
            elif is_guarded(git):
                await _update_guarded(git, path, commit)
                notes += await fill(ours, theirs.directory, lock)
            else:
                await _update(git, path, commit)
                await ours("submodule", "update", "--init", "--recursive", "--checkout")
            await ours("update-ref", AS_GIVEN, commit)
        except ShiftbossError as error:
            notes.append(f"The submodule {path} could not be checked out. {error}")
    return notes


async def hand_over(git: Git, checkout: Git, commit: str, refs: str) -> None:
    """Fetch into the user's submodules the commits from other machines, which `git` holds."""
    for path, link in (await links_in(git, commit)).items():
        inner, ref = checkout.at(path), f"{refs}kept/{link}"
        if (inner.directory / ".git").exists() and await git.commit_of(ref):
            await inner.fetch(str(git.directory), f"{ref}:{ref}")
            await hand_over(git, inner, link, refs)


async def follow(checkout: Git, before: Mapping[str, str], sources: Sequence[Path]) -> None:
    """Update the user's submodules to their new links. `before` holds the old links.

    A submodule is left alone if the user has moved it, or if a local change is in the way.
    `sources` are other checkouts of the same project, which may have the commits.
    """
    for path, commit in (await links(checkout)).items():
        inner, others = checkout.at(path), [source / path for source in sources]
        if before.get(path) in (None, commit) or await inner.commit_of("HEAD") != before[path]:
            continue
        with contextlib.suppress(ShiftbossError):  # `git status` then shows that it is behind.
            if not await inner.commit_of(commit):
                having = [other for other in others if await inner.at(other).commit_of(commit)]
                await inner.fetch(str(having[0]) if having else "origin", commit)
            deeper = await links(inner)
            await inner("checkout", "-q", "--detach", "--no-overwrite-ignore", commit)
            await follow(inner, deeper, others)


async def _update(git: Git, path: str, commit: str) -> None:
    ours = git.at(path)
    try:
        # `--init` would write to the settings that the worktree shares with the user's checkout.
        await git("-c", "submodule.active=.", "submodule", "update", "--checkout", "--", path)
    except ShiftbossError:
        # Submodule commits made on another machine came with the task's branch, and are on no
        # remote.
        if not ((ours.directory / ".git").exists() and await git.commit_of(commit)):
            raise
        if git.guard:
            await git.guard.trust(ours)
        await ours.fetch(str(git.directory), commit)
        await ours("checkout", "-q", "--force", "--detach", commit)


def is_guarded(git: Git) -> bool:
    """Return whether a sandboxed task may have written the checkout."""
    return bool(git.guard and git.guard.worktree_of(git.directory))


async def _check_own(ours: Git) -> None:
    assert ours.guard is not None
    is_taken = os.path.lexists(ours.directory / ".git") and not await ours.guard.is_trusted(ours)
    if is_taken or ours.directory.resolve() != ours.directory:
        raise FailedPrecondition("The task has put its own there, which is left as it is.")


async def _update_guarded(git: Git, path: str, commit: str) -> None:
    """Update a submodule, but not from a URL that the task chose: git has the user's log-ins."""
    assert git.guard is not None
    ours = git.at(path)
    if (ours.directory / ".git").exists():
        if not await ours.commit_of(commit):
            await ours.fetch(
                str(git.directory) if await git.commit_of(commit) else "origin", commit
            )
        await ours("checkout", "-q", "--force", "--detach", commit)
        return
    if not await _has_users_urls(git):
        raise FailedPrecondition("The task has changed .gitmodules, so no URL in it is followed.")
    await _update(git, path, commit)
    await git.guard.trust(ours)


async def _has_users_urls(git: Git) -> bool:
    """Return whether .gitmodules is as a commit on one of the user's other branches has left it."""
    own = (f"--exclude={name}" for name in ("shiftboss[/-]*", await git.current_branch()))
    others = (*own, "--branches", "--exclude=*/shiftboss[/-]*", "--remotes")
    changing = await git("rev-list", "-1", "HEAD", "--not", *others, "--", ".gitmodules")
    edited = await git("diff", "--quiet", "HEAD", "--", ".gitmodules", check=False)
    return not (changing.text or edited.code)


async def _clone(theirs: Git, ours: Git, commit: str) -> None:
    if not (ours.directory / ".git").exists():
        await theirs("clone", "-q", "--no-checkout", "--origin=origin", ".", str(ours.directory))
        if ours.guard:
            await ours.guard.trust(ours)
    elif not await ours.commit_of(commit):
        await ours("fetch", "-q", "--no-tags", str(theirs.directory), commit)
    await git_settings.carry_to_clone(theirs, ours)
    await ours("checkout", "-q", "--force", "--detach", commit)
    with contextlib.suppress(ShiftbossError):  # It may have no origin.
        url = await theirs("remote", "get-url", "origin")
        await ours("remote", "set-url", "--", "origin", url.text)
