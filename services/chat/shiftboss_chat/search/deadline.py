"""Ends a search in its thread, when its time is up or its caller has left."""

import time


class OutOfTime(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def expire(self) -> None:
        self._end = 0.0

    def check(self, needed_seconds: float = 0) -> None:
        if time.monotonic() + needed_seconds > self._end:
            raise OutOfTime
