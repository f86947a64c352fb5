"""Distinguishes a corrupt write-ahead log from one that a crash truncated.

SQLite treats both as truncated: it silently drops everything after the first bad frame. The format
is at https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_HEADER = struct.Struct(">IIII8sII")
_FRAME = struct.Struct(">II8sII")
_WORDS = {0x377F0682: "<II", 0x377F0683: ">II"}
# Checksums take 30 ms for each MiB, so past this size only the frames' headers are checked.
_SUMMED_BYTES = 8 << 20
_Sum = tuple[int, int]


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
            if magic not in _WORDS or list(_summed(_WORDS[magic], header[:24], (0, 0))) != stored:
                return _Break(salt, 0)
            sound, later_commits = _scan(log, _WORDS[magic], page_bytes, salt, tuple(stored))
    except FileNotFoundError:
        return None
    # A power cut can tear the last commit, but each one before it was flushed first.
    lost = later_commits > 1 or (indexed_salt == salt and indexed_frames > sound)
    return _Break(salt, sound + 1) if lost else None


def _scan(log: BinaryIO, words: str, page_bytes: int, salt: bytes, total: _Sum) -> tuple[int, int]:
    """Return the number of valid frames, and the number of commits after the first invalid one."""
    sound, later_commits, broken, size = 0, 0, False, _FRAME.size + page_bytes
    while len(frame := log.read(size)) == size:
        _, commits, its_salt, *stored = _FRAME.unpack_from(frame)
        good = its_salt == salt
        if good and (broken or sound * size < _SUMMED_BYTES):
            good = list(_summed(words, frame[:8] + frame[_FRAME.size :], total)) == stored
        broken |= not good
        sound += not broken
        later_commits += bool(broken and good and commits)
        total = stored[0], stored[1]
    return sound, later_commits


def _index_of(database: Path) -> tuple[bytes, int]:
    """Return the log's salt and its number of committed frames, according to the `-shm` index."""
    try:
        with Path(f"{database}-shm").open("rb") as index:
            first, second = index.read(48), index.read(48)
    except FileNotFoundError:
        return b"", 0
    return (first[32:40], int.from_bytes(first[16:20], sys.byteorder) if first == second else 0)


def _summed(words: str, data: bytes, before: _Sum) -> _Sum:
    first, second = before
    for one, other in struct.iter_unpack(words, data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
