"""Gives each run a range of ports of its own, so that twenty dev servers can run side by side.

A worktree keeps its range from run to run, since its set-up may have written the ports down.
"""

import random
import socket
from collections.abc import Iterable
from pathlib import Path

from shiftboss_runner.host import worktree_files
from shiftboss_runner.keeper import kernel

COUNT = 10
VARIABLES = ("SHIFTBOSS_PORT", "SHIFTBOSS_PORT_COUNT")
_USUAL = range(20_000, 32_768)  # Above most servers' ports, and below the ephemeral range.
FILE = "port"


def variables(first_port: int) -> dict[str, str]:
    return dict(zip(VARIABLES, (str(first_port), str(COUNT)), strict=True)) if first_port else {}


def record(worktree: Path, first_port: int) -> None:
    worktree_files.write(worktree_files.folder(worktree) / FILE, str(first_port))


def recorded(worktree: Path) -> int:
    """Return the first port of a worktree's range, or 0 if it has none."""
    return _read(worktree_files.folder(worktree) / FILE)


def of_worktree(worktree: Path) -> int:
    """Return the first port of a worktree's range, and give it one if it has not had a run."""
    if not recorded(worktree):
        ranges = Ports()
        ranges.reserved = all_recorded([worktree.parents[1]])
        record(worktree, ranges.take())
    return recorded(worktree)


def all_recorded(worktree_folders: Iterable[Path]) -> set[int]:
    pattern = f"*/*{worktree_files.SUFFIX}/{FILE}"
    return {_read(file) for top in worktree_folders for file in top.glob(pattern)}


class Ports:
    def __init__(self, span: range | None = None) -> None:
        span = span or _below_ephemeral()
        self._firsts = range(span.start, span.stop - COUNT + 1, COUNT)
        self._held: set[int] = set()
        self.reserved: set[int] = set()  # By worktrees, and taken only if no other range is left.
        # Ranges are used in rotation, so that none is reused at once. The random start makes a
        # collision between two homes on one machine unlikely.
        self._next = random.randrange(len(self._firsts))

    def take(self) -> int:
        """Return the first port of a range that nothing uses, or 0 if none is left."""
        return self._take_except(self._held | self.reserved) or self._take_except(self._held)

    def _take_except(self, taken: set[int]) -> int:
        for _ in self._firsts:
            self._next = (self._next + 1) % len(self._firsts)
            first = self._firsts[self._next]
            if first not in taken and all(map(_is_free, range(first, first + COUNT))):
                return self.hold(first)
        return 0

    def hold(self, first_port: int) -> int:
        self._held.add(first_port)
        return first_port

    def is_held(self, first_port: int) -> bool:
        return first_port in self._held

    def release(self, first_port: int) -> None:
        self._held.discard(first_port)


def _read(file: Path) -> int:
    try:
        return int(file.read_bytes())
    except (OSError, ValueError):
        return 0


def _below_ephemeral() -> range:
    lowest, *_ = kernel.read("/proc/sys/net/ipv4/ip_local_port_range").split() or [str(_USUAL.stop)]
    stop = min(int(lowest), _USUAL.stop)
    return range(min(_USUAL.start, stop // 2), stop) if stop >= 4096 else _USUAL


def _is_free(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.bind(("", port))
    except OSError:
        return False
    return True
