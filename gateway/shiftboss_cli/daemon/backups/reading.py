"""Unpacks a backup into a folder. Nothing in the file is trusted."""

import errno
import gzip
import hashlib
import os
import tarfile
import zlib
from pathlib import Path
from typing import IO, Self

from shiftboss_cli.daemon.backups.contents import SPOOL
from shiftboss_cli.daemon.backups.manifest import CHECKSUMS, HOME, MANIFEST, Manifest, checksum_line
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import encodable, one_line

_CHUNK_BYTES = 1 << 20
_MOST_HEADER_BYTES = 1 << 20
_KINDS = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE)
_UNREADABLE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, ValueError, OverflowError)
_CLASHES = (errno.EEXIST, errno.ENOTDIR, errno.ENOENT, errno.ENAMETOOLONG, errno.ELOOP)


class _Entry(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        """Reject oversized extended headers, which tarfile would read into memory in full."""
        entry = super().frombuf(buf, encoding, errors)
        if entry.type not in _KINDS and entry.size > _MOST_HEADER_BYTES:
            raise ValueError("a header is too long")
        return entry


def unpack(file: Path, folder: Path) -> Manifest:
    """Unpack and verify a backup. After an error, the folder keeps what was unpacked so far."""
    manifest = None
    try:
        with (
            gzip.open(file) as packed,
            tarfile.open(fileobj=packed, mode="r|", tarinfo=_Entry) as tar,
        ):
            first = tar.next()
            if not (first and first.name == MANIFEST and first.size <= _MOST_HEADER_BYTES):
                raise ValueError("it has no manifest")
            content = _content_of(tar, first).read()
            manifest = Manifest.parse(content, file)
            _unpack_home(tar, folder.resolve(), hashlib.sha256(content).hexdigest())
            while packed.read(_CHUNK_BYTES):  # gzip verifies its CRC only at the end of the stream.
                pass
    except EOFError:
        raise _refusal(file, "is cut short") from None
    except (*_UNREADABLE, RecursionError) as error:
        cause = one_line(encodable(str(error)), 200)
        what = f"is damaged ({cause})" if manifest else "is not a Shiftboss backup, or is damaged"
        raise _refusal(file, what) from None
    return manifest


def _unpack_home(tar: tarfile.TarFile, folder: Path, manifest_digest: str) -> None:
    sums = hashlib.sha256(checksum_line(manifest_digest, MANIFEST))
    while (entry := tar.next()) and entry.name != CHECKSUMS:
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        try:
            if digest := _place(tar, entry, folder):
                sums.update(checksum_line(digest, entry.name))
        except OSError as error:
            if error.errno not in _CLASHES:
                raise
            raise ValueError(f"{entry.name} cannot be put in its place") from None
    if entry is None:
        raise EOFError
    if _copy(_content_of(tar, entry), None) != sums.hexdigest():
        raise ValueError("its checksums do not match")
    if tar.next():
        raise ValueError("more follows its checksums")


def _place(tar: tarfile.TarFile, entry: tarfile.TarInfo, folder: Path) -> str:
    """Extract one entry. Return its checksum, or "" for a folder or a symlink."""
    top, *parts = entry.name.split("/")
    path = folder.joinpath(*parts)
    if top != HOME or {"", ".", ".."} & set(parts) or Path(os.path.realpath(path)) != path:
        raise ValueError(f"{entry.name} would land outside the home")
    # Reject symlinks at the top level and in the spool: Shiftboss writes there, and follows them.
    misplaced = entry.issym() and (len(parts) < 2 or parts[0] == SPOOL)
    if entry.type not in _KINDS or entry.issparse() or misplaced:
        raise ValueError(f"{entry.name} is of a kind that no backup has there")
    if entry.isdir():
        path.mkdir(exist_ok=not parts)
        path.chmod(entry.mode & 0o777 | 0o700 if parts else 0o700)
        return ""
    if entry.issym():
        path.symlink_to(entry.linkname)
        return ""
    with path.open("xb") as target:
        digest = _copy(_content_of(tar, entry), target)
    path.chmod(entry.mode & 0o777)
    os.utime(path, (entry.mtime, entry.mtime))
    return digest


def _content_of(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    if entry.type != tarfile.REGTYPE or not (content := tar.extractfile(entry)):
        raise ValueError(f"{entry.name} is not a file")
    return content


def _copy(content: IO[bytes], target: IO[bytes] | None) -> str:
    digest = hashlib.sha256()
    while chunk := content.read(_CHUNK_BYTES):
        digest.update(chunk)
        if target:
            target.write(chunk)
    return digest.hexdigest()


def _refusal(file: Path, what: str) -> InvalidArgument:
    return InvalidArgument(
        f"{file} {what}, so nothing was restored; copy it again, or use another file that"
        " `shiftboss backup` wrote."
    )
