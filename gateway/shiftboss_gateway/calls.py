"""Makes the gRPC call behind a route."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, TypeVar

import grpc

from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES, Link
from shiftboss_gateway.failures import from_rpc, service_down, too_large
from shiftboss_gateway.routes import Route
from shiftboss_gateway.transcoding import Reply, RequestParts, build_request, read_reply

T = TypeVar("T")

_INLINE_BYTES = 64 << 10


async def replies(
    link: Link, route: Route, parts: RequestParts, authorization: str
) -> AsyncGenerator[Reply]:
    async with contextlib.aclosing(messages(link, route, parts, authorization)) as serialized:
        async for data in serialized:
            yield await _convert(len(data), read_reply, route, data)


async def messages(
    link: Link, route: Route, parts: RequestParts, authorization: str
) -> AsyncGenerator[bytes]:
    """Yield a call's replies, reading each on demand. Closing the generator cancels the call."""
    request = await _convert(
        len(parts.body), lambda: build_request(route, parts).SerializeToString()
    )
    if len(request) > MAX_MESSAGE_BYTES:
        raise too_large()
    # On the wire, a unary reply is a stream of one message, so both kinds are read as streams.
    start: Any = link.channel.unary_stream(
        f"/{route.rpc.containing_service.full_name}/{route.rpc.name}"
    )
    call = start(request, metadata=(("authorization", authorization),))
    try:
        while True:
            with translate_errors(route.service):
                data = await call.read()
            if data is grpc.aio.EOF:
                return
            yield data
    finally:
        call.cancel()


@contextlib.contextmanager
def translate_errors(service: str) -> Iterator[None]:
    """Translate the errors of a gRPC call to the named service into `Failure`."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise from_rpc(error, service) from None
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        # Nobody cancelled this task: gRPC also raises CancelledError when a channel closes.
        raise service_down(service) from None


async def _convert(size: int, work: Callable[..., T], *arguments: object) -> T:
    """Run a conversion, in a thread if it is large, since the services may share the event loop."""
    if size <= _INLINE_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
