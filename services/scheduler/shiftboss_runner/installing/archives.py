"""Unpacks a downloaded archive so that nothing in it lands or leads outside its folder.

`tarfile`'s own filter is missing before Python 3.11.4, and `zipfile` drops modes and links.
"""

import os
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

from shiftboss_common.disks import is_disk_full
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_common.text.units import KIB, MIB, format_size

MAX_BYTES = 4096 * MIB
MAX_ENTRIES = 200_000

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz")
# How a script begins, and a program for Linux, for macOS, and for both of a Mac's processors.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba")


@dataclass(frozen=True)
class _Member:
    """A folder, unless it has content or is a symbolic link."""

    name: str
    content: IO[bytes] | None = None
    mode: int = 0
    link: str = ""


def unpack(file: Path, url: str, program: str, top: Path) -> Path:
    """Unpack a file, or move it if it is the program itself. Return the program."""
    top.mkdir()
    top, name = top.resolve(), urlsplit(url).path.lower()
    path = _inside(top, program)
    try:
        if name.endswith(".zip"):
            _write(_of_zip(file), top)
        elif name.endswith(_TAR_ENDINGS):
            _write(_of_tar(file), top)
        elif _is_program(file):
            path.parent.mkdir(parents=True, exist_ok=True)
            file.replace(path)
        else:
            raise _refusal("is neither a zip file, a tar file nor a program")
    except Exception as error:  # Each format and compression has errors of its own.
        if isinstance(error, FailedPrecondition) or is_disk_full(error):
            raise
        raise _refusal(f"cannot be unpacked ({_shown(str(error))})") from None
    if not path.is_file():
        raise _refusal(f"lacks its program {_shown(program)}")
    path.chmod(0o755)
    return path


def _is_program(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(4).startswith(_PROGRAM_STARTS)


def _of_tar(file: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        for entry in archive:
            if entry.issym():
                yield _Member(entry.name, link=entry.linkname)
            elif entry.isfile() or entry.islnk():  # A hard link becomes a copy.
                yield _Member(entry.name, archive.extractfile(entry), entry.mode)
            elif entry.isdir():
                yield _Member(entry.name)
            else:
                raise _refusal(f"has {_shown(entry.name)}, which is a device or a pipe")
        # `tarfile` stops before the end, and only there does gzip compare its checksum.
        archive.fileobj.read(MIB)


def _of_zip(file: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            with archive.open(entry) as content:
                if stat.S_ISLNK(mode):
                    yield _Member(entry.filename, link=os.fsdecode(content.read(4 * KIB)))
                else:
                    yield _Member(entry.filename, None if entry.is_dir() else content, mode)


def _write(members: Iterator[_Member], top: Path) -> None:
    links: dict[Path, str] = {}
    size = 0
    for count, member in enumerate(members, 1):
        if count > MAX_ENTRIES:
            raise _refusal(f"has more than {MAX_ENTRIES:,} entries")
        path = _inside(top, member.name)
        (path.parent if member.link or member.content else path).mkdir(parents=True, exist_ok=True)
        if member.link:
            links[path] = member.link
        elif member.content:
            with path.open("wb") as file:
                while chunk := member.content.read(MIB):
                    if (size := size + len(chunk)) > MAX_BYTES:
                        raise _refusal(f"unpacks to more than {format_size(MAX_BYTES)}")
                    file.write(chunk)
            path.chmod(0o755 if member.mode & 0o111 else 0o644)
    # Links come last, when every folder exists, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    for path in links:
        try:
            real = Path(os.path.realpath(path, strict=True))
        except FileNotFoundError:
            path.unlink()  # It may lead anywhere once its target exists.
            continue
        if not real.is_relative_to(top):
            raise _refusal(f"has {_shown(str(path.relative_to(top)))}, a link to outside it")


def _inside(top: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _refusal(f"names {_shown(name)}, which is outside it")
    return top / path


def _shown(text: str) -> str:
    return one_line(encodable(text), 200)


def _refusal(fault: str) -> FailedPrecondition:
    return FailedPrecondition(f"The download {fault}, so it was not installed; tell its authors.")
