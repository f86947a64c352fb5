"""Gives each run a range of ports of its own, so that twenty dev servers can run side by side."""

import random
import socket

from shiftboss_runner.keeper import kernel

COUNT = 10
VARIABLES = ("SHIFTBOSS_PORT", "SHIFTBOSS_PORT_COUNT")
_USUAL = range(20_000, 32_768)  # Above most servers' ports, and below the ephemeral range.


def variables(first_port: int) -> dict[str, str]:
    return dict(zip(VARIABLES, (str(first_port), str(COUNT)), strict=True)) if first_port else {}


class Ports:
    def __init__(self, span: range | None = None) -> None:
        span = span or _below_ephemeral()
        self._firsts = range(span.start, span.stop - COUNT + 1, COUNT)
        self._held: set[int] = set()
        # Ranges are used in rotation, so that none is reused at once. The random start makes a
        # collision between two homes on one machine unlikely.
        self._next = random.randrange(len(self._firsts))

    def take(self) -> int:
        """Return the first port of a range that nothing uses, or 0 if none is left."""
        for _ in self._firsts:
            self._next = (self._next + 1) % len(self._firsts)
            first = self._firsts[self._next]
            if first not in self._held and all(map(_is_free, range(first, first + COUNT))):
                return self.hold(first)
        return 0

    def hold(self, first_port: int) -> int:
        self._held.add(first_port)
        return first_port

    def release(self, first_port: int) -> None:
        self._held.discard(first_port)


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
