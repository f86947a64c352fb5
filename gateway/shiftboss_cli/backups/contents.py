"""What of a home goes into a backup: all that is not named here, so nothing new is forgotten."""

import os
import stat
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from shiftboss_common.damage import NOTE_SUFFIX
from shiftboss_common.restored import HOLD_FILE
from shiftboss_common.schema import COPIES

SPOOL = "spool"
SCRATCH = "scratch"
_LEFT_OUT = (
    # Of the processes that run now.
    *("endpoints.json", "contact.json", "locks", "logs", SCRATCH, f"depots/{SCRATCH}"),
    # Of this machine and this copy of the home.
    *("adapters", "lost+found", HOLD_FILE, COPIES),
    # The snapshots stand for these.
    *("*.db", "*.db-wal", "*.db-shm", "*.db-journal", f"*.db{NOTE_SUFFIX}", SPOOL),
)
_REPOSITORIES = ("depots", "mirrors")
# git writes an object before the ref to it, and packs a ref before it drops the loose one.
_READ_LAST = {"packed-refs": 1, "objects": 2}
_MOST_LISTINGS = 5

# Takes a name in the home, its path and its status. Raises FileNotFoundError if it has gone.
Take = Callable[[PurePosixPath, Path, os.stat_result], None]


def walk(folder: Path, name: PurePosixPath, take: Take, ignored: Collection[Path] = ()) -> None:
    """Pass each entry to `take`, a folder before what is in it. Tasks may be at work meanwhile."""
    seen: set[str] = set()
    for _ in range(_MOST_LISTINGS):
        entries = {path.name for path in folder.iterdir()} - seen
        seen |= entries
        in_order = sorted(entries, key=lambda entry: (_READ_LAST.get(entry, 0), entry))
        found = [_visit(folder / entry, name / entry, take, ignored) for entry in in_order]
        if all(found):  # Else one may be there under a new name, as after git has repacked.
            return


def _visit(path: Path, name: PurePosixPath, take: Take, ignored: Collection[Path]) -> bool:
    """Return False if it has gone."""
    if path in ignored or _is_left_out(name):
        return True
    try:
        # A link at the top is how a user keeps a part of the home on another disk.
        status = path.stat(follow_symlinks=len(name.parts) == 1)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            take(name, path, status)
        if stat.S_ISDIR(status.st_mode):
            walk(path.resolve() if len(name.parts) == 1 else path, name, take, ignored)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _is_left_out(name: PurePosixPath) -> bool:
    if name.parts[0] in _REPOSITORIES and name.suffix == ".lock":
        return len(name.parts) > 1 and any(part.endswith(".git") for part in name.parts)
    depth = len(name.parts) - 1
    return depth < 2 and any(p.count("/") == depth and fnmatchcase(str(name), p) for p in _LEFT_OUT)
