"""Finds the git commands that have stopped half way in a checkout."""

import re

from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees

_MOST_NAMED = 20
_REFS = {"merge": "MERGE_HEAD", "cherry-pick": "CHERRY_PICK_HEAD", "revert": "REVERT_HEAD"}


async def commands(git: Git) -> dict[str, str]:
    """Return each unfinished merge, cherry-pick or revert, with the commit that it applies.

    With reftable, only git can read these refs. The state of a rebase is always in files.
    """
    names = "".join(f"{name}\n" for name in _REFS.values()).encode()
    lines = (await git("cat-file", "--batch-check=%(objectname)", input=names)).text.split("\n")
    return {command: line for command, line in zip(_REFS, lines, strict=True) if " " not in line}


def series(git: Git) -> tuple[str, list[str]]:
    """Return the command of an unfinished cherry-pick or revert of several commits, or "".

    With it come the commits, from the one at which it stopped.
    """
    try:
        todo = (worktrees.git_folder(git.directory) / "sequencer" / "todo").read_bytes()
    except OSError:
        return "", []
    steps = re.findall(r"^(pick|revert) ([0-9a-f]+)", todo.decode(errors="replace"), re.MULTILINE)
    command = "revert" if todo.startswith(b"revert") else "cherry-pick"
    return command, [commit for _, commit in steps]


async def unapplied(git: Git) -> str:
    """Return a sentence on the commits that a worktree's series has yet to apply, or ""."""
    command, commits = series(git)
    # It may also have stopped before it changed anything, as when a file was in the way.
    if commits and (
        await commands(git) or (await git("ls-files", "--unmerged", "--resolve-undo")).stdout
    ):
        commits = commits[1:]
    if not commits:
        return ""
    more = f" and {len(commits) - _MOST_NAMED} more" * (len(commits) > _MOST_NAMED)
    names = ", ".join(commits[:_MOST_NAMED]) + more
    return f"A {command} of several commits was left half done, without {names}."
