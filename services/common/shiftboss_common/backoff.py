"""Exponential back-off, and the loop that retries with it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

_MAX_EXPONENT = 100  # Far past any cap. Without it, a long outage would overflow the float.


@dataclass(frozen=True)
class Backoff:
    """A delay that starts at `first`, and grows by `factor` with each failure, up to `cap`.

    It holds no count, so it also serves retries whose count and due time are in a database.
    """

    first: timedelta
    cap: timedelta
    factor: float = 2

    def delay(self, failures: int) -> timedelta:
        """Return how long to wait after this many failures in a row, which is zero after none."""
        if failures < 1:
            return timedelta()
        seconds = self.first.total_seconds() * self.factor ** min(failures - 1, _MAX_EXPONENT)
        return timedelta(seconds=min(seconds, self.cap.total_seconds()))


async def retry(
    attempt: Callable[[], Awaitable[T]],
    backoff: Backoff,
    should_retry: Callable[[Exception], bool],
    give_up: asyncio.Event | None = None,
) -> T:
    """Call `attempt` until it returns, or raises an error that `should_retry` rejects.

    Setting `give_up` cuts the delay short, and makes the next attempt the last.
    """
    failures, give_up = 0, give_up or asyncio.Event()
    while True:
        try:
            return await attempt()
        except Exception as error:
            if give_up.is_set() or not should_retry(error):
                raise
        failures += 1
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(backoff.delay(failures).total_seconds()):
                await give_up.wait()
