"""The record of the files in a worktree that the task did not write: copies, set-up's, a check's.

In all of its paths, a folder ends with a slash and stands for everything in it.
"""

import json
import os
from collections.abc import Container, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_common.home import write_private
from shiftboss_runner.repos import worktrees

_FILE = "shiftboss-provenance"


@dataclass
class Record:
    # Each untracked file's `stamp` when it was put there. With another, the task has written it.
    stamps: dict[str, str] = field(default_factory=dict)
    has_set_up: bool = False  # Whether a set-up has been recorded.
    made_by_set_up: list[str] = field(default_factory=list)
    # For each tracked file that set-up changed, its mode and blob before and after.
    changed_by_set_up: dict[str, list[str]] = field(default_factory=dict)
    # Those of them that already had an edit of the task's which no commit holds.
    edited_before_set_up: list[str] = field(default_factory=list)
    # By a submodule's folder, what `changed_by_set_up` is for the worktree itself.
    changed_in_submodules: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    head_at_set_up: str = ""
    # Lock files that have had a conflict. What set-up changes in them is part of the resolution.
    conflicted_locks: list[str] = field(default_factory=list)
    # The same holds for the lock files beside these dependency manifests, or above them.
    conflicted_manifests: list[str] = field(default_factory=list)
    included: list[str] = field(default_factory=list)  # Committed whole, at a person's request.

    @classmethod
    def read(cls, worktree: Path) -> "Record":
        try:
            return cls(**json.loads((worktrees.git_folder(worktree) / _FILE).read_bytes()))
        except (OSError, ValueError):
            return cls()

    def write(self, worktree: Path) -> None:
        write_private(worktrees.git_folder(worktree) / _FILE, json.dumps(asdict(self)).encode())

    def is_untouched(self, worktree: Path, path: str) -> bool:
        """Return whether the path is in the record, and has not been written since."""
        if (was := self.stamps.get(path)) is None:
            return False
        # A backup keeps only the whole seconds of a file's time.
        return stamp(worktree, path) in (was, was[:-9] + "0" * 9)


def stamp(worktree: Path, path: str) -> str:
    """Return a value that changes when a file is written. A folder's never does."""
    if path.endswith("/"):
        return ""
    try:
        status = os.lstat(f"{worktree}/{path}")
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def covers(paths: Container[str], path: str) -> bool:
    """Return whether `paths` has the path, or a folder that holds it."""
    return path in paths or any(folder in paths for folder in folders_of(path))


def folders_of(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, outermost first."""
    end = 0
    while end := path.find("/", end) + 1:
        yield path[:end]
