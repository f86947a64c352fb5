"""The keys that filters keep in a git folder."""

import os
import re
import shutil
from pathlib import Path

from shiftboss_common.text.units import MIB

# In a git folder: git's own state, and that of the tools which share theirs between worktrees.
_NOT_COPIED = re.compile(
    r"[A-Z_]+(\..*)?|.*\.(lock|pid|log)|(config|index|sharedindex|packed-refs)(\..*)?"
    r"|(rebase-|fsmonitor|next-index|shiftboss|tmp).*|objects|refs|reftable|logs|hooks|info|modules"
    r"|worktrees|branches|remotes|description|shallow|rr-cache|sequencer|commondir|gitdir|locked"
    r"|common|lost-found|lfs|svn|annex"
)
_MAX_COPIED_BYTES = MIB  # Keys are small. Anything larger is a cache.


def copy(source: Path, target: Path) -> None:
    """Copy what tools such as git-crypt keep in a git folder, where each worktree has its own.

    Through a link, `git-crypt lock` in a worktree would delete the user's key.
    """
    for path in source.iterdir():
        made = target / path.name
        if _NOT_COPIED.fullmatch(path.name) or os.path.lexists(made) or not _is_small(path):
            continue
        # Renamed once complete, since a copy that exists is not made again.
        partial = target / "shiftboss-partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        (shutil.copytree if path.is_dir() else shutil.copy2)(path, partial / path.name)
        (partial / path.name).rename(made)
        partial.rmdir()


def _is_small(top: Path) -> bool:
    """Return whether there are only a few readable files at or below a path."""
    size, unseen = 0, [top]
    while unseen and size <= _MAX_COPIED_BYTES:
        path = unseen.pop()
        if not ((path.is_file() or path.is_dir()) and os.access(path, os.R_OK)):
            return False
        size += max(path.stat().st_size, 4096)
        unseen += path.iterdir() if path.is_dir() else ()
    return size <= _MAX_COPIED_BYTES
