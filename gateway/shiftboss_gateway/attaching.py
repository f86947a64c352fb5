"""Bridges the AttachDesktop stream to a WebSocket, for VNC clients in a browser."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeAlias

import grpc
from starlette.websockets import WebSocket, WebSocketDisconnect

from shiftboss.desktops.v1 import desktops_pb2, desktops_pb2_grpc
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.links import Link
from shiftboss_gateway.calls import translate_errors
from shiftboss_gateway.failures import Failure, from_error
from shiftboss_gateway.proxy import authorization_of, bearer

_SERVICE = "desktops"
_SUBPROTOCOL = "binary"
_TOKEN_PREFIX = "bearer."
_PIECE_BYTES = 64 << 10
_MAX_REASON_BYTES = 123  # RFC 6455, 5.5.
_FIRST_OWN_CODE = 4000

_Call: TypeAlias = """grpc.aio.StreamStreamCall[
    desktops_pb2.AttachDesktopRequest, desktops_pb2.AttachDesktopResponse
]"""


async def attach(link_to: Callable[[str], Link], socket: WebSocket) -> None:
    """Relay VNC traffic between the WebSocket and the desktops service.

    On an error, the close code is 4000 plus the HTTP status, and the close reason is the message.
    """
    # Accept before checking anything: a browser does not tell a page why a handshake failed.
    offered = _SUBPROTOCOL in socket.scope.get("subprotocols", ())
    await socket.accept(_SUBPROTOCOL if offered else None)
    with contextlib.suppress(WebSocketDisconnect):
        try:
            await _relay(link_to(_SERVICE), socket)
            await socket.close()
        except* (Failure, ShiftbossError) as errors:
            error = errors.exceptions[0]
            failure = from_error(error) if isinstance(error, ShiftbossError) else error
            assert isinstance(failure, Failure)
            await socket.close(_FIRST_OWN_CODE + failure.code, _shortened(str(failure)))
        except* WebSocketDisconnect:
            pass


async def _relay(link: Link, socket: WebSocket) -> None:
    metadata = (("authorization", _authorization(socket)),)
    call = desktops_pb2_grpc.DesktopServiceStub(link.channel).AttachDesktop(metadata=metadata)
    try:
        async with in_background(lambda: _forward_input(socket, call)):
            while True:
                with translate_errors(_SERVICE):
                    reply = await call.read()
                if not isinstance(reply, desktops_pb2.AttachDesktopResponse):
                    return
                # Backpressure: this blocks while the client is behind, so the service is not read.
                await socket.send_bytes(reply.data)
    finally:
        call.cancel()


def _authorization(socket: WebSocket) -> str:
    """Return the Authorization header to forward.

    A browser cannot set headers on a WebSocket, so it sends its token as a subprotocol.
    """
    for offered in socket.scope.get("subprotocols", ()):
        if offered.startswith(_TOKEN_PREFIX):
            return bearer(offered.removeprefix(_TOKEN_PREFIX))
    return authorization_of(socket)


async def _forward_input(socket: WebSocket, call: _Call) -> None:
    # Writing to a finished call gives no useful error. The concurrent read gets the status.
    with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        await call.write(desktops_pb2.AttachDesktopRequest(id=socket.path_params["id"]))
        while (message := await socket.receive())["type"] == "websocket.receive":
            if (data := message.get("bytes")) is None:
                raise Failure("INVALID_ARGUMENT", "VNC is binary; send binary frames, not text.")
            for start in range(0, len(data), _PIECE_BYTES):
                piece = data[start : start + _PIECE_BYTES]
                await call.write(desktops_pb2.AttachDesktopRequest(data=piece))
        raise WebSocketDisconnect


def _shortened(reason: str) -> str:
    if len(encoded := reason.encode()) <= _MAX_REASON_BYTES:
        return reason
    return encoded[: _MAX_REASON_BYTES - len("…".encode())].decode(errors="ignore") + "…"
