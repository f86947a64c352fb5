"""Finds the git commands that have stopped half way in a checkout."""

from shiftboss_common.git.run import Git

_REFS = {"merge": "MERGE_HEAD", "cherry-pick": "CHERRY_PICK_HEAD", "revert": "REVERT_HEAD"}


async def commands(git: Git) -> dict[str, str]:
    """Return each unfinished merge, cherry-pick or revert, with the commit that it applies.

    With reftable, only git can read these refs. The state of a rebase is always in files.
    """
    names = "".join(f"{name}\n" for name in _REFS.values()).encode()
    lines = (await git("cat-file", "--batch-check=%(objectname)", input=names)).text.split("\n")
    return {command: line for command, line in zip(_REFS, lines, strict=True) if " " not in line}
