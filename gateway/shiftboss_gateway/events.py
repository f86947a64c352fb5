"""Sends a server stream as server-sent events."""

import asyncio
from collections.abc import AsyncIterator

from starlette.types import Send

from shiftboss_common.clock import Clock
from shiftboss_common.loops import in_background
from shiftboss_gateway.failures import Failure
from shiftboss_gateway.responses import HEADERS
from shiftboss_gateway.transcoding import Reply

KEEP_ALIVE_SECONDS = 15

_HEADERS = {
    **HEADERS,
    "content-type": "text/event-stream; charset=utf-8",
    "x-accel-buffering": "no",  # Otherwise nginx buffers the events.
}


async def send_events(
    replies: AsyncIterator[Reply], send: Send, clock: Clock, closing: asyncio.Event
) -> None:
    """Send each reply as an event.

    A failure before the first reply is raised with nothing sent. A later failure is sent as an
    `error` event, which ends the stream.
    """

    async def write(chunk: bytes, *, more: bool = True) -> None:
        # Backpressure: this blocks while the client is behind, so the service is not read.
        await send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def keep_alive() -> None:
        while not await clock.wait(closing, KEEP_ALIVE_SECONDS):
            await write(b": keep-alive\n\n")
        raise Failure(
            "UNAVAILABLE",
            "The gateway is stopping; connect again with Last-Event-ID once it is back.",
            "GATEWAY_STOPPING",
        )

    reply = await anext(replies, None)
    headers = [(name.encode(), value.encode()) for name, value in _HEADERS.items()]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    try:
        async with in_background(keep_alive):
            while reply:
                event_id = b"" if reply.revision is None else b"id: %d\n" % reply.revision
                await write(b"%sdata: %s\n" % (event_id, reply.json))
                reply = await anext(replies, None)
    except* Failure as failures:
        # The service and the gateway can stop at the same moment; one cause is enough.
        failure = failures.exceptions[0]
        assert isinstance(failure, Failure)
        await write(b"event: error\ndata: %s\n" % failure.body())
    await write(b"", more=False)
