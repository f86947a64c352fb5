"""Sends a stream of `HttpBody` messages as one file."""

from collections.abc import AsyncIterator

from google.api.httpbody_pb2 import HttpBody
from starlette.types import Send

from shiftboss_gateway.failures import Failure
from shiftboss_gateway.responses import HEADERS

# The bytes are an agent's, and the dashboard has the same origin.
_HEADERS = {
    **HEADERS,
    "content-disposition": "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
}


async def send_download(messages: AsyncIterator[bytes], send: Send) -> None:
    """Send the pieces as they come. A failure before the first is raised with nothing sent."""
    piece = HttpBody.FromString(await anext(messages))
    named = {**_HEADERS, "content-type": piece.content_type}
    headers = [(name.encode(), value.encode()) for name, value in named.items()]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": piece.data, "more_body": True})
    try:
        async for message in messages:
            data = HttpBody.FromString(message).data
            await send({"type": "http.response.body", "body": data, "more_body": True})
    except Failure:
        return  # The server closes an unfinished response, so the client sees that it is cut short.
    await send({"type": "http.response.body"})
