"""Background loops, and the signal that wakes them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar

import grpc

from shiftboss_common.backoff import Backoff
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log

T = TypeVar("T")
Loop = Callable[[], Coroutine[Any, Any, None]]

_BACKOFF = Backoff(first=timedelta(seconds=0.05), cap=timedelta(seconds=1))
_REPEAT_LOG_SECONDS = 300
_READ_SECONDS = 0.05
_BURST_READS = 10
_abandoned: set[asyncio.Task[Any]] = set()  # The event loop holds its tasks only weakly.


class Signal:
    """Notifies any number of waiters that something changed.

    Call `next()` before reading the state, then wait on the event that it returned. A change
    between the two steps is then not lost.
    """

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def next(self) -> asyncio.Event:
        return self._event

    def fire(self) -> None:
        event, self._event = self._event, asyncio.Event()
        event.set()


class Pace:
    """Rate-limits a watcher's reads: a short burst passes at once, and a long one is batched."""

    def __init__(self) -> None:
        self._due = 0.0

    async def keep(self) -> None:
        now = time.monotonic()
        self._due = max(self._due, now - _BURST_READS * _READ_SECONDS) + _READ_SECONDS
        if self._due > now:
            await asyncio.sleep(self._due - now)


async def keep_running(what: str, attempt: Callable[[], Awaitable[None]]) -> None:
    """Call `attempt` again, with backoff, whenever it returns or raises, until cancelled.

    A service that is down or a disk that is full must not end the process.
    """
    task = asyncio.current_task()
    assert task is not None
    failures = 0
    logged, logged_at = "", 0.0
    while True:
        began = time.monotonic()
        try:
            await attempt()
        except asyncio.CancelledError:
            # gRPC also raises this, in a task that nobody cancelled, when a channel closes.
            if task.cancelling():
                raise
        except Exception as error:
            if task.cancelling():
                raise asyncio.CancelledError from error
            cause = expected_cause(error)
            if (cause or repr(error)) != logged or began - logged_at > _REPEAT_LOG_SECONDS:
                logged, logged_at = cause or repr(error), began
                log.warning("retrying", what=what, cause=logged, exc_info=cause is None)
        ran_well = time.monotonic() - began > _BACKOFF.cap.total_seconds()
        failures = 1 if ran_well else failures + 1
        await asyncio.sleep(_BACKOFF.delay(failures).total_seconds())


@contextlib.asynccontextmanager
async def in_background(*loops: Loop) -> AsyncIterator[None]:
    """Run the loops while the block runs. If a loop fails, cancel the block and raise its error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop()) for loop in loops]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
    except BaseExceptionGroup as errors:
        # Callers catch the one error that they expect, not a group that holds it.
        if len(errors.exceptions) == 1:
            error = errors.exceptions[0]
            raise error from error.__cause__
        raise


async def shielded(work: Coroutine[Any, Any, T]) -> T:
    """Await work that continues even if the caller is cancelled."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        _abandoned.add(task)
        task.add_done_callback(_forget)
        raise
    return task.result()


def _forget(task: asyncio.Task[Any]) -> None:
    _abandoned.remove(task)
    if not task.cancelled() and isinstance(error := task.exception(), Exception):
        cause = expected_cause(error)
        trace = error if cause is None else None
        log.warning("failed after its caller left", cause=cause or repr(error), exc_info=trace)


def expected_cause(error: Exception) -> str | None:
    """Describe an expected external failure. Return None for a bug, which needs a traceback."""
    if isinstance(error, ExceptionGroup):
        causes = [expected_cause(one) for one in error.exceptions]
        return None if None in causes else causes[0]
    if isinstance(error, grpc.aio.AioRpcError):
        return f"{error.code().name}: {error.details()}"
    return str(error) if isinstance(error, ShiftbossError | OSError) else None
