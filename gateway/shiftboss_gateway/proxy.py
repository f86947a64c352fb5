"""Answers an HTTP request by making the gRPC call that its route maps to."""

import asyncio
import contextlib
from collections.abc import Callable

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import Receive, Scope, Send

from shiftboss_common.clock import Clock
from shiftboss_common.errors import ShiftbossError, Unauthenticated
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES, Link
from shiftboss_gateway import calls
from shiftboss_gateway.downloads import send_download
from shiftboss_gateway.events import send_events
from shiftboss_gateway.failures import Failure, from_error, too_large
from shiftboss_gateway.responses import json_response
from shiftboss_gateway.routes import Router
from shiftboss_gateway.transcoding import RequestParts

# gRPC starts to drop calls whose metadata passes 8 KiB.
_MAX_AUTHORIZATION_CHARACTERS = 4096


class Proxy:
    def __init__(
        self,
        router: Router,
        link_to: Callable[[str], Link],
        clock: Clock,
        closing: asyncio.Event,
    ) -> None:
        self._router = router
        self._link_to = link_to
        self._clock = clock
        self._closing = closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._answer(Request(scope, receive), send)
        except* ClientDisconnect:
            pass
        except* (Failure, ShiftbossError) as errors:
            error = errors.exceptions[0]
            failure = from_error(error) if isinstance(error, ShiftbossError) else error
            assert isinstance(failure, Failure)
            await failure.response()(scope, receive, send)

    async def _answer(self, request: Request, send: Send) -> None:
        route, variables = self._router.find(request.method, request.scope["raw_path"].decode())
        authorization = authorization_of(request)
        parts = RequestParts(
            variables,
            request.scope["query_string"].decode(),
            await _body(request),
            request.headers.get("last-event-id", ""),
        )

        async def watch_disconnect() -> None:
            await request.receive()  # The body has been read, so this can only be a disconnect.
            raise ClientDisconnect

        link = self._link_to(route.service)
        if route.is_download:
            file = calls.messages(link, route, parts, authorization)
            async with contextlib.aclosing(file) as pieces, in_background(watch_disconnect):
                await send_download(pieces, send)
            return
        call = calls.replies(link, route, parts, authorization)
        async with contextlib.aclosing(call) as replies, in_background(watch_disconnect):
            if route.rpc.server_streaming:
                await send_events(replies, send, self._clock, self._closing)
            else:
                [reply] = [reply async for reply in replies]
                await json_response(reply.json)(request.scope, request.receive, send)


def authorization_of(request: HTTPConnection) -> str:
    """Return the Authorization header to forward. The service verifies the token."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return bearer(token if scheme.lower() == "bearer" else "")


def bearer(token: str) -> str:
    """Return the Authorization header for a token, or raise if gRPC metadata cannot carry it."""
    if not token:
        raise Unauthenticated(
            "This request needs a token; send `Authorization: Bearer TOKEN`, with the token from"
            " the `token` file in the server's home.",
            reason="TOKEN_MISSING",
        )
    if len(token) > _MAX_AUTHORIZATION_CHARACTERS or not (token.isascii() and token.isprintable()):
        raise Unauthenticated(
            "The Authorization header is too long or has characters that no token has; copy the"
            " token again.",
            reason="TOKEN_INVALID",
        )
    return f"Bearer {token}"


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        raise too_large()
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise too_large()
    return bytes(body)
