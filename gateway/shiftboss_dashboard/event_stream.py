"""A response that streams server-sent events to a page."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_gateway.events import send_events
from shiftboss_gateway.failures import Failure, from_error
from shiftboss_gateway.transcoding import Reply

Push = Callable[[bytes], Awaitable[None]]  # Takes an event as a line of JSON.
Source = Callable[[Push], Coroutine[Any, Any, None]]


class EventStream(Response):
    """Runs the source until the client disconnects. The source's `Failure` ends the stream."""

    def __init__(self, dependencies: Dependencies, source: Source) -> None:
        self._dependencies = dependencies
        self._source = source
        # Backpressure: a slow client blocks the source, and events do not pile up in memory.
        self._outbox: asyncio.Queue[Reply | Failure] = asyncio.Queue(maxsize=1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            raise ClientDisconnect

        try:
            async with in_background(watch_disconnect, self._run):
                await send_events(
                    self._replies(), send, self._dependencies.clock, self._dependencies.closing
                )
        except* ClientDisconnect:
            pass
        except* Failure as failures:  # Raised before the first event was sent.
            failure = failures.exceptions[0]
            assert isinstance(failure, Failure)
            await failure.response()(scope, receive, send)

    async def _run(self) -> None:
        try:
            await self._source(lambda event: self._outbox.put(Reply(event, None)))
        except (Failure, ShiftbossError) as error:
            # The failure replaces an unsent event, so that a revoked token is sent no more.
            if self._outbox.full():
                self._outbox.get_nowait()
            self._outbox.put_nowait(error if isinstance(error, Failure) else from_error(error))

    async def _replies(self) -> AsyncIterator[Reply]:
        while isinstance(reply := await self._outbox.get(), Reply):
            yield reply
        raise reply
