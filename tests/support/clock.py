"""A clock that moves only when told to."""

import asyncio
from datetime import UTC, datetime, timedelta


class FakeClock:
    def __init__(self, start=datetime(2026, 3, 2, 22, 0, tzinfo=UTC)):
        self._now = start
        self._awake = 1000.0
        self._sleepers = {}

    def now(self):
        return self._now

    def awake_seconds(self):
        return self._awake

    async def wait(self, event, seconds):
        if seconds is not None and seconds <= 0:
            await asyncio.sleep(0)
            return event.is_set()
        alarm = asyncio.get_running_loop().create_future()
        if seconds is not None:
            self._sleepers[alarm] = self._awake + seconds
        woken = asyncio.ensure_future(event.wait())
        try:
            await asyncio.wait([alarm, woken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            woken.cancel()
            self._sleepers.pop(alarm, None)
        return event.is_set()

    @property
    def sleepers(self):
        """How many tasks wait for the time to move."""
        return len(self._sleepers)

    def advance(self, seconds, *, asleep=False):
        """Advance time and wake the sleepers. Time spent suspended moves only the wall clock."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        self._now += timedelta(seconds=seconds)
        if not asleep:
            self._awake += seconds
        for alarm, due in list(self._sleepers.items()):
            if due <= self._awake and not alarm.done():
                alarm.set_result(None)
