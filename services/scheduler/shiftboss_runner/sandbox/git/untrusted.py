"""Reads and writes below a folder that a sandbox may be changing at the same time."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shiftboss_common.text.units import MIB

MAX_FILE_BYTES = 256 * MIB  # The index of a million files has about half that.
_MAX_DEPTH = 32
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENXIO)


@dataclass(frozen=True)
class Folder:
    """No link below `path` is followed, and whatever is not a regular file counts as absent."""

    path: Path

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO | None]:
        descriptor = None
        with _if_present(), self._parent_of(name) as (parent, last):
            descriptor = os.open(last, _FILE, dir_fd=parent)
        if descriptor is None:
            yield None
            return
        try:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                with open(descriptor, "rb", closefd=False) as file:
                    yield file
            else:
                yield None
        finally:
            os.close(descriptor)

    def read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes | None:
        with self.open(name) as file:
            size = os.fstat(file.fileno()).st_size if file else 0
            return file.read(size) if file and size <= limit else None

    def status(self, name: str) -> os.stat_result | None:
        with _if_present(), self._parent_of(name) as (parent, last):
            return os.lstat(last, dir_fd=parent)
        return None

    def files(self, name: str) -> list[str]:
        """Return the paths of the regular files below a folder."""
        entries: list[tuple[str, bool]] = []
        with _if_present(), self._parent_of(f"{name}/") as (folder, _), os.scandir(folder) as found:
            entries = [
                (f"{name}/{entry.name}", entry.is_dir(follow_symlinks=False))
                for entry in found
                if not entry.is_symlink() and (entry.is_dir() or entry.is_file())
            ]
        paths = [path for path, is_folder in entries if not is_folder]
        if name.count("/") < _MAX_DEPTH:
            paths += [file for path, is_folder in entries if is_folder for file in self.files(path)]
        return sorted(paths)

    def write(self, name: str, content: bytes, *, time_ns: int = 0, mode: int = 0o644) -> None:
        """Replace a file in one step. `time_ns` is its modification time, if that matters."""
        draft = f".{os.urandom(8).hex()}.lock"  # Git overlooks such a name among refs.
        with self._parent_of(name, create=True) as (parent, last):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(draft, flags, mode, dir_fd=parent), "wb") as file:
                file.write(content)
                file.flush()
                if time_ns:
                    os.utime(file.fileno(), ns=(time_ns, time_ns))
            if (status := self.status(name)) and stat.S_ISDIR(status.st_mode):
                self.remove(name)
            os.replace(draft, last, src_dir_fd=parent, dst_dir_fd=parent)

    def remove(self, name: str) -> None:
        with _if_present(), self._parent_of(name) as (parent, last):
            if stat.S_ISDIR(os.lstat(last, dir_fd=parent).st_mode):
                shutil.rmtree(last, dir_fd=parent)
            else:
                os.unlink(last, dir_fd=parent)

    def rename(self, name: str, new_last_part: str) -> None:
        with _if_present(), self._parent_of(name) as (parent, last):
            os.rename(last, new_last_part, src_dir_fd=parent, dst_dir_fd=parent)

    def move_in(self, source: Path, name: str) -> None:
        with self._parent_of(name, create=True) as (parent, last):
            os.rename(source, last, dst_dir_fd=parent)

    def link(self, name: str, target: Path) -> None:
        """Make a hard link to a file, in a folder that no sandbox can write."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with _if_present(), self._parent_of(name) as (parent, last):
            os.link(last, target, src_dir_fd=parent, follow_symlinks=False)
            if not stat.S_ISREG(target.lstat().st_mode):
                target.unlink()

    @contextlib.contextmanager
    def _parent_of(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, last = name.split("/")
        if ".." in (*folders, last):
            raise ValueError(f"{name} leads out of {self.path}")
        descriptor = os.open(self.path, _FOLDER)
        try:
            for folder in filter(None, folders):
                if create:
                    _make_folder(folder, descriptor)
                outer, descriptor = descriptor, os.open(folder, _FOLDER, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, last
        finally:
            os.close(descriptor)


def _make_folder(name: str, parent: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return
        os.unlink(name, dir_fd=parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)


@contextlib.contextmanager
def _if_present() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
