"""Serves the gateway over HTTP, in the caller's event loop."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from shiftboss_common.clock import SystemClock
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES, Link
from shiftboss_common.rpc.metrics import Measure
from shiftboss_gateway.app import build_app
from shiftboss_gateway.contracts import Contracts
from shiftboss_gateway.failures import Failure
from shiftboss_gateway.request_ids import with_request_ids

_GRACE_SECONDS = 0.5
_IDLE_CONNECTION_SECONDS = 75


@contextlib.asynccontextmanager
async def serve_gateway(
    link_to: Callable[[str], Link],
    host: str,
    port: int,
    front: Callable[[ASGIApp, asyncio.Event], ASGIApp] = lambda app, closing: app,
    measure: Measure | None = None,
) -> AsyncIterator[int]:
    """Listen while the block runs, and yield the port. `link_to("chat")` reaches that service.

    `front` may wrap the gateway's application in middleware. It is also given the event that is set
    at shutdown, when open streams must end.
    """
    closing = asyncio.Event()
    app = build_app(Contracts.installed(), link_to, SystemClock(), closing, measure)
    async with serve_app(front(app, closing), host, port, closing) as bound:
        yield bound


@contextlib.asynccontextmanager
async def serve_app(
    app: ASGIApp, host: str, port: int, closing: asyncio.Event
) -> AsyncIterator[int]:
    """Serve an application and yield the port. At shutdown, set `closing` to end its streams."""
    config = uvicorn.Config(
        with_request_ids(app),
        http=_Protocol,
        ws=cast(type[asyncio.Protocol], _websocket_protocol),
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # VNC has compressed its pictures already.
        ws_ping_timeout=None,  # A slow client answers pings late, but is still connected.
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
    )
    config.load()
    # Not `Server.serve`, which takes over the signals and wakes ten times a second.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)

    def abort_connections() -> None:
        for connection in list(server.server_state.connections):
            connection.transport.abort()

    with _listen(host, port) as listener:
        await server.startup([listener])
        try:
            yield listener.getsockname()[1]
        finally:
            closing.set()
            # A client that has stopped reading would never let its stream end.
            deadline = asyncio.get_running_loop().call_later(_GRACE_SECONDS, abort_connections)
            await server.shutdown()
            deadline.cancel()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio disables Nagle's algorithm only if the socket names IPPROTO_TCP. With it enabled, each
    # response on a keep-alive connection is delayed by about 40 ms.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host.strip("[]"), port))
        listener.listen()
    except (OSError, OverflowError) as error:
        listener.close()
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        raise FailedPrecondition(
            f"Cannot serve HTTP on {host}:{port} ({'the port is in use' if in_use else error});"
            " choose another port with --http-port, or 0 for any free one."
        ) from None
    return listener


def _websocket_protocol(**arguments: Any) -> asyncio.Protocol:
    """Create the WebSocket protocol. A factory, so that wsproto is imported on first use."""
    from uvicorn.protocols.websockets.wsproto_impl import WSProtocol

    return WSProtocol(**arguments)


class _Protocol(H11Protocol):
    def send_400_response(self, msg: str) -> None:
        """Reject malformed HTTP with the usual JSON error, in place of uvicorn's plain text."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            response = Failure(
                "INVALID_ARGUMENT",
                "The request is not valid HTTP/1.1; percent-encode spaces and non-ASCII text in"
                " the URL, and keep the headers short and free of control characters.",
                "HTTP_MALFORMED",
            ).response()
            lines = [b"HTTP/1.1 400 Bad Request", b"connection: close"]
            lines += map(b": ".join, response.raw_headers)
            self.transport.write(b"\r\n".join([*lines, b"", response.body]))
        self.transport.close()
