"""The remote that branches are pushed to."""

import contextlib
import re
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import HEADS

_NAME = re.compile(r"[:/]([\w.-]+/[^/]+?)(\.git)?/?$")


async def check(git: Git) -> None:
    if "origin" not in await _remotes(git):
        raise FailedPrecondition(
            f"{git.directory} has no remote named origin to push to; add one with"
            " `git remote add origin URL`, or use `shiftboss merge`.",
            reason="NO_REMOTE",
        )


async def fork(git: Git) -> str:
    """Return origin as OWNER/NAME if it is a fork, or "". As in `gh`, a fork has an `upstream`."""
    if "upstream" not in await _remotes(git):
        return ""
    found = _NAME.search((await git("remote", "get-url", "--push", "origin")).text)
    return found[1] if found else ""


async def tips(git: Git, *branches: str) -> dict[str, str]:
    """Return the tips on origin of those of the branches that exist there."""
    listed = await git("ls-remote", "origin", *(f"{HEADS}{branch}" for branch in branches))
    pairs = (line.split("\t") for line in listed.text.split("\n") if line)
    return {ref.removeprefix(HEADS): commit for commit, ref in pairs}


async def fetch(git: Git, branch: str, remote: str = "origin") -> str:
    """Update a branch's remote-tracking ref, and return its tip."""
    ref = f"refs/remotes/{remote}/{branch}"
    await git.fetch(remote, f"+{HEADS}{branch}:{ref}")
    return await git.commit_of(ref)


async def try_to_fetch(git: Git, branch: str) -> None:
    with contextlib.suppress(FailedPrecondition):
        await fetch(git, branch)


async def push(git: Git, branch: str, *, hooks_folder: Path | None = None) -> None:
    """Push a branch with the user's hooks, since `pre-push` may run checks or upload LFS files."""
    options = ("--porcelain", "--no-force", "--no-follow-tags", "--no-recurse-submodules")
    refspec = f"{HEADS}{branch}:{HEADS}{branch}"
    setting = ("-c", f"core.hooksPath={hooks_folder}") if hooks_folder else ()
    done = await git(*setting, "push", *options, "origin", refspec, check=False, hooks=True)
    if "\t[rejected]" in done.text:
        raise FailedPrecondition(
            f"{branch} on origin has commits that the task's branch lacks, and Shiftboss never"
            f" forces a push; run `git pull --no-rebase origin {branch}` in its worktree, or have"
            " its agent do so.",
            reason="PUSH_REJECTED",
        )
    if done.code:
        raise FailedPrecondition(
            f"{branch} could not be pushed to origin: {done.error_message}", reason="PUSH_FAILED"
        )


async def _remotes(git: Git) -> list[str]:
    return (await git("remote")).text.split("\n")
