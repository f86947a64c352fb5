"""Separates what a set-up changed in a tracked file from what the task changed in it.

An entry is a mode and a blob, as git's index has them.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.supplied import manifests

_REGULAR_FILE = "100"


async def taken_out(git: Git, path: str, entry: str, sides: Sequence[str]) -> str | None:
    """Return the entry without set-up's edit, or None if the two edits conflict.

    `sides` has the entries from before and after the set-up.
    """
    before, after = sides
    if entry in sides:
        return before
    if not (entry.startswith(_REGULAR_FILE) and after.startswith(_REGULAR_FILE)):
        return entry  # It was deleted or replaced, so it has none of set-up's text.
    merged = await _merged(git, entry, before, after)
    # Each save filters the history again, so a result must be one that stays as it is.
    if merged and merged == await _merged(git, merged, before, after):
        return merged
    return entry if manifests.is_lock_file(path) else None


async def _merged(git: Git, entry: str, before: str, after: str) -> str | None:
    if not before.startswith(_REGULAR_FILE):
        return None
    (mode, blob), (old_mode, old), (new_mode, new) = map(str.split, (entry, before, after))
    if old != new:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for file, id in zip(files, (blob, new, old), strict=True):
                file.write_bytes((await git("cat-file", "blob", id)).stdout)
            merge = await git("merge-file", "--stdout", *map(str, files), check=False)
        if merge.code:
            return None
        blob = (await git("hash-object", "-w", "--stdin", input=merge.stdout)).text
    return f"{old_mode if mode == new_mode else mode} {blob}"
