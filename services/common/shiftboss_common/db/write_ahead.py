"""Distinguishes a corrupt write-ahead log from one that a crash truncated.

SQLite's own checks cannot do this. When it opens a database it takes the first bad frame for the
end of the log, and silently drops the commits from there on, although they were acknowledged. What
remains is an earlier, consistent database, so `PRAGMA integrity_check` and `wal_checkpoint` report
no fault, and the next write or checkpoint destroys the dropped commits. So the log must be read
before SQLite opens it.

The format is at https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_HEADER = struct.Struct(">IIII8sII")
_FRAME = struct.Struct(">II8sII")
_CHECKSUM_FORMATS = {0x377F0682: "<II", 0x377F0683: ">II"}
# Checksums take 30 ms for each MiB, so past this size only the frames' headers are checked.
_CHECKSUMMED_BYTES = 8 << 20
_Checksum = tuple[int, int]


@dataclass(frozen=True)
class _Break:
    salt: bytes
    frame: int


def is_broken(database: Path) -> bool:
    """Return whether opening the database would lose commits.

    Closing the `-shm` file drops this process's locks on it, so call this with no connection open.
    """
    # Scan twice. A log that another process is writing can look broken, but never in the same place
    # both times.
    return (found := _find_break(database)) is not None and found == _find_break(database)


def _find_break(database: Path) -> _Break | None:
    indexed_salt, indexed_frames = _index_of(database)
    try:
        with Path(f"{database}-wal").open("rb") as log:
            header = log.read(_HEADER.size)
            if not log.peek(1):
                return None
            magic, _, page_bytes, _, salt, *stored = _HEADER.unpack(header)
            if (
                magic not in _CHECKSUM_FORMATS
                or list(_checksum(_CHECKSUM_FORMATS[magic], header[:24], (0, 0))) != stored
            ):
                return _Break(salt, 0)
            valid, later_commits = _scan(
                log, _CHECKSUM_FORMATS[magic], page_bytes, salt, tuple(stored)
            )
    except FileNotFoundError:
        return None
    # A power cut can tear the last commit, but each one before it was flushed first.
    lost = later_commits > 1 or (indexed_salt == salt and indexed_frames > valid)
    return _Break(salt, valid + 1) if lost else None


def _scan(
    log: BinaryIO, checksum_format: str, page_bytes: int, salt: bytes, total: _Checksum
) -> tuple[int, int]:
    """Return the number of valid frames, and the number of commits after the first invalid one."""
    valid, later_commits, broken, size = 0, 0, False, _FRAME.size + page_bytes
    while len(frame := log.read(size)) == size:
        _, commits, frame_salt, *stored = _FRAME.unpack_from(frame)
        good = frame_salt == salt
        if good and (broken or valid * size < _CHECKSUMMED_BYTES):
            good = (
                list(_checksum(checksum_format, frame[:8] + frame[_FRAME.size :], total)) == stored
            )
        broken |= not good
        valid += not broken
        later_commits += bool(broken and good and commits)
        total = stored[0], stored[1]
    return valid, later_commits


def _index_of(database: Path) -> tuple[bytes, int]:
    """Return the log's salt and its number of committed frames, according to the `-shm` index."""
    try:
        with Path(f"{database}-shm").open("rb") as index:
            first, second = index.read(48), index.read(48)
    except FileNotFoundError:
        return b"", 0
    return (first[32:40], int.from_bytes(first[16:20], sys.byteorder) if first == second else 0)


def _checksum(checksum_format: str, data: bytes, before: _Checksum) -> _Checksum:
    first, second = before
    for one, other in struct.iter_unpack(checksum_format, data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
