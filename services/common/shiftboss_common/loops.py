"""Background loops, and the signal that wakes them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import grpc
import structlog

from shiftboss_common.errors import ShiftbossError

T = TypeVar("T")
Loop = Callable[[], Coroutine[Any, Any, None]]

_log = structlog.get_logger()
_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 1.0
_REPEAT_LOG_SECONDS = 300
_READ_SECONDS = 0.05
_BURST_READS = 10
_abandoned: set[asyncio.Task[Any]] = set()  # The event loop holds its tasks only weakly.


class Signal:
    """Tells any number of waiters that something changed.

    Take `next()` before looking at the state, then wait for it: a change in between is not lost.
    """

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def next(self) -> asyncio.Event:
        return self._event

    def fire(self) -> None:
        event, self._event = self._event, asyncio.Event()
        event.set()


class Pace:
    """Lets a watcher hear a short burst at once, and a long one in fewer, larger batches."""

    def __init__(self) -> None:
        self._due = 0.0

    async def keep(self) -> None:
        now = time.monotonic()
        self._due = max(self._due, now - _BURST_READS * _READ_SECONDS) + _READ_SECONDS
        if self._due > now:
            await asyncio.sleep(self._due - now)


async def keep_running(what: str, attempt: Callable[[], Awaitable[None]]) -> None:
    """Call `attempt` again whenever it ends or fails, until cancelled.

    A service that is down or a disk that is full must not take the process with it.
    """
    task = asyncio.current_task()
    assert task is not None
    delay = _FIRST_RETRY_SECONDS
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
                _log.warning("retrying", what=what, cause=logged, exc_info=cause is None)
        if time.monotonic() - began > _LAST_RETRY_SECONDS:
            delay = _FIRST_RETRY_SECONDS
        await asyncio.sleep(delay)
        delay = min(delay * 2, _LAST_RETRY_SECONDS)


@contextlib.asynccontextmanager
async def in_background(*loops: Loop) -> AsyncIterator[None]:
    """Run the loops while the block runs. One that fails ends the block."""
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


async def to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """Await work that must go on even if its caller hangs up."""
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
        _log.warning("failed after its caller left", cause=cause or repr(error), exc_info=trace)


def expected_cause(error: Exception) -> str | None:
    """Return the words for a fault from outside, or None for a bug, whose traceback is wanted."""
    if isinstance(error, ExceptionGroup):
        causes = [expected_cause(one) for one in error.exceptions]
        return None if None in causes else causes[0]
    if isinstance(error, grpc.aio.AioRpcError):
        return f"{error.code().name}: {error.details()}"
    return str(error) if isinstance(error, ShiftbossError | OSError) else None
