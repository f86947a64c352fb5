"""A response that streams server-sent events to a page."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_gateway.events import send_events
from shiftboss_gateway.failures import Failure, from_error
from shiftboss_gateway.responses import json_line
from shiftboss_gateway.transcoding import Reply

Push = Callable[[object], Awaitable[None]]
Source = Callable[[Push], Coroutine[Any, Any, None]]


class EventStream(Response):
    """Runs the sources until the client disconnects. A source's `Failure` ends the stream."""

    def __init__(self, dependencies: Dependencies, *sources: Source) -> None:
        self._dependencies = dependencies
        self._sources = sources
        # Backpressure: a slow client blocks the sources, and events do not pile up in memory.
        self._outbox: asyncio.Queue[Reply | Failure] = asyncio.Queue(maxsize=1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            raise ClientDisconnect

        loops = (partial(self._run, source) for source in self._sources)
        try:
            async with in_background(watch_disconnect, *loops):
                await send_events(
                    self._replies(), send, self._dependencies.clock, self._dependencies.closing
                )
        except* ClientDisconnect:
            pass
        except* Failure as failures:  # Raised before the first event was sent.
            failure = failures.exceptions[0]
            assert isinstance(failure, Failure)
            await failure.response()(scope, receive, send)

    async def _run(self, source: Source) -> None:
        try:
            await source(lambda event: self._outbox.put(Reply(json_line(event), None)))
        except Failure as failure:
            await self._outbox.put(failure)
        except ShiftbossError as error:
            await self._outbox.put(from_error(error))

    async def _replies(self) -> AsyncIterator[Reply]:
        while isinstance(reply := await self._outbox.get(), Reply):
            yield reply
        raise reply
