"""Selects a home's files for a backup. Only exclusions are listed, so new files are included."""

import errno
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from shiftboss_common import worktree_folders
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.contracts.restored import HOLD_FILE
from shiftboss_common.db.damage import NOTE_SUFFIX
from shiftboss_common.db.schema import COPIES
from shiftboss_common.home import FORGE_TOKENS, WORK_FOLDER
from shiftboss_runner.host import ports, worktree_files

SPOOL = "spool"
SCRATCH = "scratch"
_LEFT_OUT = (
    # State of the running processes.
    *("endpoints.json", "contact.json", "locks", "logs", SCRATCH, f"depots/{SCRATCH}"),
    # Specific to this machine, or to this copy of the home.
    *("adapters", "caches", "unsaved", "lost+found", HOLD_FILE, COPIES),
    # These open the user's accounts elsewhere. The pattern also matches a half-written copy.
    f"*{FORGE_TOKENS}*",
    # Backed up separately, as snapshots.
    *("*.db", "*.db-wal", "*.db-shm", "*.db-journal", f"*.db{NOTE_SUFFIX}", SPOOL),
)
_REPOSITORIES = ("depots", "mirrors")
# git writes an object before the ref to it, and packs a ref before it drops the loose one. So read
# loose refs, then packed refs, then objects.
_READ_LAST = {"packed-refs": 1, "objects": 2}
_MOST_LISTINGS = 5
_WRITTEN_BY_TASKS = (*worktree_folders.NAMES, SPOOL, "desktops", WORK_FOLDER)
# The errors for a path that was deleted, or changed its file type, during the walk.
_CHANGED = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL),
    *(errno.ENXIO, errno.EOPNOTSUPP, errno.ESTALE),
}

# Adds an entry, given its name in the home, its path and its stat. If it raises, it must add
# nothing.
Take = Callable[[PurePosixPath, Path, os.stat_result], None]


@dataclass
class Walk:
    """Passes each entry to `take`, a folder before its contents. Files may change meanwhile."""

    take: Take
    skipped: set[Path] = field(default_factory=set)  # `take` may add to it.
    unreadable: list[Path] = field(default_factory=list)

    def folder(self, folder: Path, name: PurePosixPath) -> None:
        done: set[str] = set()
        for _ in range(_MOST_LISTINGS):
            entries = {path.name for path in folder.iterdir()} - done
            in_order = sorted(entries, key=lambda entry: (_READ_LAST.get(entry, 0), entry))
            found = [self._add_entry(folder / entry, name / entry, done) for entry in in_order]
            # Otherwise list again: an entry may be back or renamed, as after a git repack.
            if all(found):
                return

    def _add_entry(self, path: Path, name: PurePosixPath, done: set[str]) -> bool:
        """Add one entry, recursively. Return False if it was deleted or changed meanwhile."""
        if path in self.skipped or _is_left_out(name):
            return True
        try:
            # Follow top-level symlinks, with which users keep part of the home on another disk.
            real = path.resolve() if len(name.parts) == 1 else path
            status = real.lstat()
            if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                self.take(name, real, status)
            done.add(name.name)
            if stat.S_ISDIR(status.st_mode):
                self.folder(real, name)
        except PermissionError:
            if len(name.parts) < 2 or name.parts[0] not in _WRITTEN_BY_TASKS:
                raise
            done.add(name.name)
            self.unreadable.append(path)
        except OSError as error:
            # An error with no filename comes from writing the backup, not from a changed file.
            if error.errno not in _CHANGED or error.filename is None:
                raise
            return False
        return True


def is_worktree(name: PurePosixPath) -> bool:
    return is_beside_worktrees(name) and name.name.isdecimal()


def is_beside_worktrees(name: PurePosixPath) -> bool:
    return len(name.parts) == 3 and name.parts[0] in worktree_folders.NAMES


def _is_left_out(name: PurePosixPath) -> bool:
    if name.parts[0] in _REPOSITORIES and name.suffix == ".lock":
        return len(name.parts) > 1 and any(part.endswith(".git") for part in name.parts)
    if is_beside_worktrees(name) and worktree_folders.is_for_checks(name.name):
        return True  # It holds no work, and the next check makes it again.
    if is_beside_worktrees(name.parent) and name.parent.suffix == worktree_files.SUFFIX:
        return name.name != ports.FILE  # The rest names this home's path, and is made again.
    if len(name.parts) == 3 and name.parts[0] == SPOOL and name.name in ("sandbox", "agent"):
        return True  # A sandbox's own files, which end with the run. They hold the agent's log-in.
    if name.parts[0] == agent_accounts.FOLDER and len(name.parts) > 3:
        return True  # A log-in. Its empty folder restores the account, signed out.
    depth = len(name.parts) - 1
    return depth < 2 and any(p.count("/") == depth and fnmatchcase(str(name), p) for p in _LEFT_OUT)
