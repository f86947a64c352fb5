"""Adds entries to a backup's tar file, and records their checksums."""

import errno
import hashlib
import io
import os
import stat
import tarfile
import tempfile
import time
from pathlib import Path, PurePosixPath
from typing import IO

from shiftboss_cli.daemon.backups.manifest import CHECKSUMS, HOME, checksum_line

CHUNK_BYTES = 1 << 20
_MOST_BYTES_IN_MEMORY = 4 << 20


class Archive:
    def __init__(self, tar: tarfile.TarFile, sums: IO[bytes], scratch: Path) -> None:
        self._tar = tar
        self._sums = sums
        self._scratch = str(scratch)

    def take(self, name: PurePosixPath, path: Path, status: os.stat_result) -> None:
        """Add a folder, a link, or a file that may change while it is read."""
        entry = _entry_for(name, status)
        if stat.S_ISDIR(status.st_mode):
            entry.type = tarfile.DIRTYPE
            self._add(entry, None)
        elif stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
            self._add(entry, None)
        else:
            # A tar header gives the size before the content, so copy the file to fix its size.
            with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=self._scratch) as copy:
                _copy(path, copy)
                entry.size = copy.tell()
                copy.seek(0)
                self._add_file(entry, copy)

    def take_snapshot(self, path: Path) -> None:
        """Add a file that nothing writes to, at the top of the home."""
        entry = _entry_for(PurePosixPath(path.name), status := path.stat())
        entry.size = status.st_size
        with path.open("rb") as file:
            self._add_file(entry, file)

    def add_own(self, name: str, content: bytes) -> None:
        self._add_file(_own_entry(name, len(content)), io.BytesIO(content))

    def finish(self) -> None:
        entry = _own_entry(CHECKSUMS, self._sums.tell())
        self._sums.seek(0)
        self._add(entry, _HashingReader(self._sums))

    def _add_file(self, entry: tarfile.TarInfo, content: IO[bytes]) -> None:
        self._add(entry, reader := _HashingReader(content))
        self._sums.write(checksum_line(reader.digest.hexdigest(), entry.name))

    def _add(self, entry: tarfile.TarInfo, content: "_HashingReader | None") -> None:
        self._tar.addfile(entry, content)
        self._tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.


class _HashingReader:
    def __init__(self, content: IO[bytes]) -> None:
        self._content = content
        self.digest = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        self.digest.update(chunk := self._content.read(size))
        return chunk


def _copy(path: Path, target: IO[bytes]) -> None:
    """Copy a file up to its initial size, since it can grow as fast as it is read."""
    # The path may have been replaced by a named pipe, which would block, or by a symlink.
    flags = os.O_NONBLOCK | os.O_NOFOLLOW
    with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file", str(path))
        left = status.st_size
        while chunk := file.read(min(left, CHUNK_BYTES)):
            left -= target.write(chunk)


def _entry_for(name: PurePosixPath, status: os.stat_result) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(str(HOME / name))
    entry.mode, entry.mtime = status.st_mode & 0o777, int(status.st_mtime)
    return entry


def _own_entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = size, 0o600, int(time.time())
    return entry
