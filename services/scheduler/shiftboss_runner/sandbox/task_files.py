"""Makes files in a folder that a task can write, without following any link that it has left."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def make(top: Path, relative: PurePath, *, is_folder: bool) -> None:
    """Make sure of a folder or a file below `top`. Anything else at its path is moved aside."""
    with _parent(top, relative) as parent:
        _make_in(parent, relative.name, is_folder=is_folder)


def link(top: Path, relative: PurePath, target: Path) -> None:
    """Make sure of a link below `top`. Anything else at its path is moved aside."""
    with _parent(top, relative) as parent:
        name, draft = relative.name, _other_name(relative.name)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                os.rename(name, _other_name(name), src_dir_fd=parent, dst_dir_fd=parent)
        os.symlink(target, draft, dir_fd=parent)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)


def write_if_older(top: Path, relative: PurePath, content: bytes, time: float) -> None:
    """Write a file below `top`, unless the one that is there has been written since `time`."""
    with _parent(top, relative) as parent:
        if not _make_in(parent, relative.name, is_folder=False) and (
            os.lstat(relative.name, dir_fd=parent).st_mtime > time
        ):
            return
        draft = _other_name(relative.name)
        with os.fdopen(os.open(draft, _NEW_FILE, 0o600, dir_fd=parent), "wb") as file:
            file.write(content)
        os.rename(draft, relative.name, src_dir_fd=parent, dst_dir_fd=parent)


@contextlib.contextmanager
def _parent(top: Path, relative: PurePath) -> Iterator[int]:
    folder = os.open(top, _FOLDER)
    try:
        for name in relative.parent.parts:
            _make_in(folder, name, is_folder=True)
            outer, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _make_in(parent: int, name: str, *, is_folder: bool) -> bool:
    """Return whether it had to be made."""
    with contextlib.suppress(FileNotFoundError):
        if (stat.S_ISDIR if is_folder else stat.S_ISREG)(os.lstat(name, dir_fd=parent).st_mode):
            return False
        os.rename(name, _other_name(name), src_dir_fd=parent, dst_dir_fd=parent)
    with contextlib.suppress(FileExistsError):  # Another task's sandbox is starting too.
        if is_folder:
            os.mkdir(name, dir_fd=parent)
        else:
            os.close(os.open(name, _NEW_FILE, 0o600, dir_fd=parent))
    return True


def _other_name(name: str) -> str:
    return f"{name}.{secrets.token_hex(4)}"
