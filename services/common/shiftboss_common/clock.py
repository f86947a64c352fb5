"""Time, behind an interface that tests can replace."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime:
        """Return the time of day, in UTC."""

    def awake_seconds(self) -> float:
        """Return monotonic seconds, which do not advance while the machine is suspended."""

    async def wait(self, event: asyncio.Event, seconds: float | None) -> bool:
        """Wait for the event, for at most `seconds` of awake time. Return whether it is set."""


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def awake_seconds(self) -> float:
        return time.monotonic()

    async def wait(self, event: asyncio.Event, seconds: float | None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
        return event.is_set()


async def sleep(clock: Clock, seconds: float) -> None:
    await clock.wait(asyncio.Event(), seconds)
