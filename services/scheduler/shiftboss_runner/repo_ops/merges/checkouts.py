"""Moves the base, and its checkout if it has one, without losing anything of the user's."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.run import Git, Outcome
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.merging import half_done
from shiftboss_runner.repos.work import HEADS

# While these run, HEAD is detached, and the file names the branch.
_DETACHING = {
    "rebase-merge/head-name": "rebase",
    "rebase-apply/head-name": "rebase",
    "BISECT_START": "bisect",
}
_UNFINISHED = {
    "rebase-apply/applying": "am",
    "sequencer/todo": "cherry-pick",
}
_LOCK_TRIES = 10
_LOCK_POLL_SECONDS = 0.2
# `git merge --ff-only` goes forward from wherever HEAD is, even just after a reset or a switch. It
# sets ORIG_HEAD before it touches a file, so this hook makes it a compare-and-swap.
_ONLY_FROM_TIP = """#!/bin/sh
[ "$1" = prepared ] || exit 0
while read -r _ commit ref; do
    [ "$ref" = ORIG_HEAD ] || continue
    [ "$commit $(git symbolic-ref HEAD)" = "$SHIFTBOSS_EXPECTED_HEAD" ] || exit 1
done
"""


async def idle_checkout(git: Git, base: str) -> Git | None:
    """Return the checkout of the base, if any. Raise if the user is in the middle of something."""
    common = Path((await git("rev-parse", "--path-format=absolute", "--git-common-dir")).text)
    for folder in (common, *common.glob("worktrees/*")):
        for name, command in _DETACHING.items():
            if _text_of(folder / name).removeprefix(HEADS) == base:
                linked = _text_of(folder / "gitdir")
                raise _busy(base, (folder / linked).parent if linked else git.directory, command)
    known = await worktrees.checkouts(git)
    if not (paths := [path for path, on in known.items() if on == base and path.is_dir()]):
        return None
    checkout = git.at(paths[0])
    if paths[0] == common and (await checkout("rev-parse", "--show-toplevel", check=False)).code:
        raise FailedPrecondition(
            f"git has no record of where {base} is checked out, since its folder {common} is"
            ' separate; run `git config core.worktree "$PWD"` at the top of that checkout, and try'
            " again.",
            reason="CHECKOUT_BUSY",
        )
    folder = Path((await checkout("rev-parse", "--absolute-git-dir")).text)
    for command in await half_done.commands(checkout):
        raise _busy(base, paths[0], command)
    for name, command in _UNFINISHED.items():
        if (folder / name).exists():
            reverting = _text_of(folder / name).startswith("revert ")
            raise _busy(base, paths[0], "revert" if reverting else command)
    if (await checkout("ls-files", "--unmerged")).stdout:
        raise FailedPrecondition(
            f"{paths[0]} has unresolved conflicts, so {base} cannot move; resolve them and"
            " `git add` the files, and try again.",
            reason="CHECKOUT_BUSY",
        )
    return checkout


async def move_branch(git: Git, base: str, old: str, new: str) -> None:
    """Move a base that is not checked out. If only origin has it, make it."""
    ref = HEADS + base
    expected = old if await git.commit_of(ref) else ""
    done = await git("update-ref", "-m", "Shiftboss", ref, new, expected, check=False)
    if done.code:
        raise await _failure(git, base, old, done)


async def move_checkout(checkout: Git, base: str, old: str, new: str, scratch: Path) -> None:
    hook = scratch / "reference-transaction"
    hook.write_text(_ONLY_FROM_TIP)
    hook.chmod(0o700)
    git = checkout.using(
        SHIFTBOSS_EXPECTED_HEAD=f"{old} {HEADS}{base}", GIT_REFLOG_ACTION="Shiftboss"
    )
    # By default git overwrites ignored files, and the user's settings can make it stash or squash.
    settings = ("-c", f"core.hooksPath={scratch}", "-c", f"branch.{base}.mergeOptions=")
    options = ("-q", "--ff-only", "--no-autostash", "--no-overwrite-ignore")
    for _ in range(_LOCK_TRIES):
        done = await git(
            *settings, "merge", *options, "--no-verify-signatures", new, check=False, hooks=True
        )
        if ".lock': File exists" not in done.stderr:  # An editor's git holds a lock only briefly.
            break
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    if done.code and not await git.contains(HEADS + base, new):
        if await git.current_branch() != base:
            raise moved(base)
        await idle_checkout(git, base)
        raise await _failure(git, base, old, done)


async def follow_submodules(checkout: Git, old: str, sources: Sequence[Path]) -> None:
    """Update the submodules of a checkout that has moved from `old`."""
    with contextlib.suppress(ShiftbossError, OSError):  # The base has moved, so nothing may fail.
        if before := await submodules.links_in(checkout, old):
            await submodules.follow(checkout, before, sources)


def moved(base: str) -> FailedPrecondition:
    return FailedPrecondition(f"{base} has moved since it was checked.", reason="BASE_MOVED")


async def _failure(git: Git, base: str, old: str, done: Outcome) -> FailedPrecondition:
    if await git.commit_of(HEADS + base) not in (old, ""):
        return moved(base)
    if ".lock': File exists" in done.stderr:
        lock = done.stderr.partition("': File exists")[0].rpartition(" '")[2]
        return FailedPrecondition(
            f"Another git is at work in {git.directory}, so {base} cannot move; try again once it"
            f" has ended. If none is running, delete {lock}.",
            reason="CHECKOUT_BUSY",
        )
    return FailedPrecondition(
        f"Nothing landed, since git cannot update {base} in {git.directory}: {done.error_message}",
        reason="GIT_FAILED",
    )


def _busy(base: str, place: Path, command: str) -> FailedPrecondition:
    way_out = f"finish it, or call it off with `git {command} --abort`"
    if command == "bisect":
        way_out = "end it with `git bisect reset`"
    return FailedPrecondition(
        f"`git {command}` is under way on {base} in {place}, so {base} cannot move; {way_out}, and"
        " try again.",
        reason="CHECKOUT_BUSY",
    )


def _text_of(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
