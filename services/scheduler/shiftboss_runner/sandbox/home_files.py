"""Keeps the files that a sandboxed task wrote in its home folder, taking that for the user's."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from shiftboss_common.text.plain import files_named

SUFFIX = ".home"
_MAX_FILES = 10_000


def keep(private_home: Path, since_ns: int, folder: Path) -> list[str]:
    """Put what has been written since a time in a folder, and return a note if there is any.

    No process of the task's may be left. Names that start with a dot are tools' own.
    """
    names = []
    for path in _files(private_home):
        # No task can set this time back, and a mount point is empty.
        if (status := path.lstat()).st_ctime_ns >= since_ns and status.st_size:
            names.append(name := path.relative_to(private_home))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
            if len(names) == _MAX_FILES:
                break
    if not names:
        return []
    written = files_named([f"~/{name}" for name in sorted(names)])
    return [f"The task wrote {written} in its sandbox's home, not in yours. See {folder}."]


def _files(home: Path) -> Iterator[Path]:
    for top, folders, files in os.walk(home):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(top, name) for name in files if not name.startswith("."))
        yield from (path for path in paths if not path.is_symlink() and path.is_file())
