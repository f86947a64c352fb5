"""Writes a backup, whole or not at all."""

import contextlib
import gzip
import hashlib
import io
import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import IO

from shiftboss_cli.backups import contents, snapshots
from shiftboss_cli.backups.manifest import CHECKSUMS, HOME, MANIFEST, Manifest, checksum_line
from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import AlreadyExists, FailedPrecondition, Unavailable
from shiftboss_common.home import Home
from shiftboss_common.schema import flush

_CHUNK_BYTES = 1 << 20
_COMPRESSION = 1  # Higher levels take several times as long, and save a tenth.


def write_backup(home: Home, file: Path) -> None:
    if os.path.lexists(file):
        raise _taken(file)
    if not file.parent.is_dir():
        raise FailedPrecondition(f"There is no folder {file.parent}; make it, or name another.")
    if not snapshots.databases_of(home):
        raise FailedPrecondition(
            f"No server has run in {home.path}, so there is nothing to back up; run this on the"
            " server's machine, or check SHIFTBOSS_HOME."
        )
    try:
        with (
            tempfile.TemporaryDirectory(dir=file.parent, prefix=".shiftboss-backup-") as folder,
            _place_for_spool(home, Path(folder)) as spool,
        ):
            _publish(_write(home, Path(folder).resolve(), spool), file)
    except OSError as error:
        raise disk_full(file) if is_disk_full(error) else error from None


@contextlib.contextmanager
def _place_for_spool(home: Home, fallback: Path) -> Iterator[Path]:
    """Links need the home's own disk, but a home that is full must be backed up too."""
    try:
        place = tempfile.TemporaryDirectory(dir=home.folder(contents.SCRATCH), prefix="backup-")
    except OSError:
        place = tempfile.TemporaryDirectory(dir=fallback)
    with place as folder:
        yield Path(folder)


def _write(home: Home, folder: Path, spool: Path) -> Path:
    draft, copies, top = folder / "draft", folder / "databases", home.path.resolve()
    copies.mkdir()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    snapshots.take(home, copies, spool)
    folders = {path.name: str(path.resolve()) for path in sorted(top.iterdir()) if path.is_dir()}
    manifest = Manifest(version("shiftboss"), now, folders).to_json()
    draft.touch(mode=0o600)
    with (
        draft.open("wb") as raw,
        gzip.GzipFile("", "wb", _COMPRESSION, raw) as packed,
        tarfile.TarFile(fileobj=packed, mode="w", copybufsize=_CHUNK_BYTES) as tar,
        tempfile.TemporaryFile(dir=folder) as sums,
    ):
        archive = _Archive(tar, sums)
        archive.add_own(MANIFEST, io.BytesIO(manifest), len(manifest))
        archive.take(PurePosixPath(), top, top.stat())
        for copy in sorted(copies.iterdir()):
            archive.take(PurePosixPath(copy.name), copy, copy.stat())
            copy.unlink()
        archive.take(PurePosixPath(contents.SPOOL), spool, spool.stat())
        contents.walk(spool, PurePosixPath(contents.SPOOL), archive.take)
        contents.walk(top, PurePosixPath(), archive.take, ignored=[folder])
        archive.finish()
    flush(draft)
    return draft


class _Archive:
    def __init__(self, tar: tarfile.TarFile, sums: IO[bytes]) -> None:
        self._tar = tar
        self._sums = sums

    def take(self, name: PurePosixPath, path: Path, status: os.stat_result) -> None:
        entry = tarfile.TarInfo(str(HOME / name))
        entry.mode, entry.mtime = status.st_mode & 0o777, int(status.st_mtime)
        if stat.S_ISDIR(status.st_mode):
            entry.type = tarfile.DIRTYPE
            self._add(entry, None)
        elif stat.S_ISLNK(status.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
            self._add(entry, None)
        else:
            with path.open("rb") as file:
                # A small file is taken as it is, even while a task writes it anew.
                start = file.read(_CHUNK_BYTES)
                whole = len(start) < _CHUNK_BYTES
                entry.size = len(start) if whole else os.fstat(file.fileno()).st_size
                file.seek(0)
                self._add_file(entry, io.BytesIO(start) if whole else file)

    def add_own(self, name: str, content: IO[bytes], size: int) -> None:
        self._add_file(_own_entry(name, size), content)

    def finish(self) -> None:
        entry = _own_entry(CHECKSUMS, self._sums.tell())
        self._sums.seek(0)
        self._add(entry, _Summing(self._sums, CHECKSUMS))

    def _add_file(self, entry: tarfile.TarInfo, content: IO[bytes]) -> None:
        self._add(entry, summing := _Summing(content, entry.name))
        self._sums.write(checksum_line(summing.digest.hexdigest(), entry.name))

    def _add(self, entry: tarfile.TarInfo, content: "_Summing | None") -> None:
        self._tar.addfile(entry, content)
        self._tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.


class _Summing:
    def __init__(self, content: IO[bytes], name: str) -> None:
        self._content = content
        self._name = name
        self.digest = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        if len(chunk := self._content.read(size)) < size:
            name = self._name.removeprefix(f"{HOME}/")
            raise Unavailable(f"{name} was cut short while it was read; try again.")
        self.digest.update(chunk)
        return chunk


def _own_entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = size, 0o600, int(time.time())
    return entry


def _publish(draft: Path, file: Path) -> None:
    try:
        os.link(draft, file)
    except FileExistsError:
        raise _taken(file) from None
    except OSError:  # Such as FAT, which has no links.
        file.touch(mode=0o600, exist_ok=False)
        draft.replace(file)
    flush(file.parent)


def _taken(file: Path) -> AlreadyExists:
    return AlreadyExists(f"{file} is there already, and was left as it is; name a new file.")
