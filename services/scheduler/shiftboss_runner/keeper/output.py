"""Writes a command's output to the spool. Past the limit it keeps the start and the end."""

import contextlib
import os
from collections.abc import Iterable

from shiftboss_common.text.masking import Masker
from shiftboss_runner.keeper import contract

_LONGEST_END_BYTES = 4 << 20
MOST_HELD_BYTES = 4 << 20  # Of one run's output, in memory while the disk is full.
_GAP = "\n[Shiftboss: {:,} bytes of output are left out here, because the disk was full.]\n"


def end_share(max_bytes: int) -> int:
    """Return the share of the limit for the output's end, which is buffered until the run ends."""
    return min(max_bytes // 2, _LONGEST_END_BYTES)


class CappedOutput:
    """A command's output file. On a full disk it buffers for `catch_up`, and never blocks.

    Secrets are masked here, before anything is cut or reaches the disk. The keeper outlives the
    runner, so a restart of the runner cannot split a secret either.
    """

    def __init__(self, folder: int, max_bytes: int, secrets: Iterable[str] = ()) -> None:
        self._masking = Masker(secrets).stream()
        self._folder = folder
        self._file = self._create(contract.OUTPUT)
        self._end_bytes = end_share(max_bytes)
        self._room = max_bytes - self._end_bytes
        self._held = bytearray()
        self._dropped = 0  # Bytes lost to a full disk, which came before `_held`.
        self._end = bytearray()
        self._omitted = 0

    @property
    def is_behind(self) -> bool:
        return bool(self._held)

    def write(self, data: bytes) -> None:
        self._add(self._masking.feed(data))

    def _add(self, data: bytes) -> None:
        start, rest = data[: self._room], data[self._room :]
        self._room -= len(start)
        self._held += start
        self.catch_up()
        self._dropped += _keep_last(self._held, MOST_HELD_BYTES)
        self._end += rest
        self._omitted += _keep_last(self._end, self._end_bytes)

    def catch_up(self) -> None:
        with contextlib.suppress(OSError):
            if self._dropped:
                gap = _GAP.format(self._dropped).encode()
                self._held[:0] = gap[os.write(self._file, gap) :]
                self._dropped = 0
            while self._held:
                del self._held[: os.write(self._file, self._held)]

    def write_end(self) -> bool:
        """Write the buffered end, and return whether all is on disk. If not, call this again."""
        self._add(self._masking.flush())
        with contextlib.suppress(OSError):
            if self._end and not self._held:
                if self._omitted:
                    full, self._file = self._file, self._create(contract.OUTPUT_END)
                    os.close(full)
                self._held, self._end = self._end, bytearray()
                self.catch_up()
        return not (self._held or self._end)

    def finish(self) -> int:
        """Write the end, and return how many bytes were left out, a full disk's share included."""
        self.write_end()
        os.close(self._file)
        return self._dropped + len(self._held) + self._omitted + len(self._end)

    def _create(self, name: str) -> int:
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600, dir_fd=self._folder)


def _keep_last(data: bytearray, count: int) -> int:
    """Trim `data` to its last `count` bytes, and return how many were removed."""
    excess = max(0, len(data) - count)
    del data[:excess]
    return excess
