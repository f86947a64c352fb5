"""Keeps the files that a sandboxed task wrote in its home folder, taking that for the user's."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common.text.plain import files_named

SUFFIX = ".home"


def keep(private_home: Path, since_ns: int, folder: Path) -> list[str]:
    """Put what has been written since a time in a folder, and return notes if there is any.

    No process of the task's may be left. Names that start with a dot are tools' own.
    """
    kept, failed = [], []
    for path in _files(private_home):
        name = path.relative_to(private_home)
        try:
            # No task can set this time back, and a mount point is empty.
            if (status := path.lstat()).st_ctime_ns >= since_ns and status.st_size:
                (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                _link_or_copy(path, target)
                kept.append(f"~/{name}")
        except OSError as error:
            failed.append(f"~/{name} ({error.strerror})")
    notes = []
    if kept:
        written = files_named(sorted(kept))
        notes.append(f"The task wrote {written} in its sandbox's home, not in yours. See {folder}.")
    if failed:
        notes.append(f"Of its sandbox's home, {files_named(sorted(failed))} could not be kept.")
    return notes


def _link_or_copy(path: Path, target: Path) -> None:
    try:
        target.hardlink_to(path)
    except OSError:  # The worktrees may be on another disk.
        shutil.copyfile(path, target)


def _files(home: Path) -> Iterator[Path]:
    for top, folders, files in os.walk(home):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(top, name) for name in files if not name.startswith("."))
        yield from (p for p in paths if os.path.isfile(p) and not os.path.islink(p))  # noqa: PTH113, PTH114
