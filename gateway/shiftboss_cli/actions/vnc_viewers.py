"""Proxies a desktop to a local VNC viewer, through a loopback port of this process."""

import asyncio
import contextlib
import os
import secrets
import shutil
import string
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import grpc

from shiftboss.desktops.v1.desktops_pb2 import AttachDesktopRequest
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
from shiftboss_cli.render.output import remark
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.links import Link
from shiftboss_desktops.vnc import handshake
from shiftboss_desktops.vnc.wire import Reader

_PASSWORD_CHARACTERS = 8  # VNC ignores any further characters.
_GREETING_SECONDS = 300  # A person may be typing the password.
_VIEWERS = {
    "xtigervncviewer": ["-RemoteResize=0", "127.0.0.1::{port}"],
    "vncviewer": ["127.0.0.1::{port}"],
    "remote-viewer": ["vnc://127.0.0.1:{port}"],
    "vinagre": ["127.0.0.1::{port}"],
}


async def offer(
    link: Link, id: str, port: int, on_listening: Callable[[int, str], None], *, start_viewer: bool
) -> None:
    """Serve until the viewer that this function started exits, or else until cancelled."""
    # Require a password, since other users of this machine can reach loopback too.
    alphabet = string.ascii_letters + string.digits
    password = "".join(secrets.choice(alphabet) for _ in range(_PASSWORD_CHARACTERS))

    async def serve(stream: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await _proxy(DesktopServiceStub(link.channel), id, password, stream, writer)
        except* (OSError, EOFError, asyncio.CancelledError):
            pass
        except* (grpc.aio.AioRpcError, ShiftbossError) as errors:
            error = errors.exceptions[0]
            remark(str(error.details() if isinstance(error, grpc.aio.AioRpcError) else error))
        finally:
            writer.close()

    try:
        server = await asyncio.start_server(serve, "127.0.0.1", port)
    except OSError as error:
        raise FailedPrecondition(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}); leave out --port."
        ) from None
    try:
        port = server.sockets[0].getsockname()[1]
        on_listening(port, password)
        if not (start_viewer and await _view(port, password)):
            remark("Give a VNC viewer this address and password. Both last until Ctrl-C.")
            await asyncio.Event().wait()
    finally:
        server.close()
        await link.close()


async def _view(port: int, password: str) -> bool:
    """Run the user's VNC viewer. Return True if it ran until the user closed it."""
    if sys.platform == "darwin":  # Screen Sharing, which outlives this command.
        await asyncio.to_thread(subprocess.run, ["open", f"vnc://127.0.0.1:{port}"], check=False)
        return False
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not (has_screen and (name := next(filter(shutil.which, _VIEWERS), ""))):
        return False
    remark(f"Starting {name}.")
    viewer = await asyncio.create_subprocess_exec(
        name,
        *(argument.format(port=port) for argument in _VIEWERS[name]),
        env={**os.environ, "VNC_PASSWORD": password},  # Stops TigerVNC from prompting.
        stdout=sys.stderr,
    )
    return await viewer.wait() == 0


async def _proxy(
    desktops: DesktopServiceStub,
    id: str,
    password: str,
    stream: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    viewer = Reader(handshake.chunks_of(stream))
    async with asyncio.timeout(_GREETING_SECONDS):
        async for data in handshake.greet(viewer, password):
            writer.write(data)
    # The stub's type hints cover only blocking channels.
    call = cast(Any, desktops).AttachDesktop()

    async def replies() -> AsyncIterator[bytes]:
        async for reply in call:
            yield reply.data

    async def send(**fields: str | bytes) -> None:
        # A write to a finished call gives a vague error; the concurrent read gets the real status.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await call.write(AttachDesktopRequest(**fields))  # type: ignore[arg-type]

    async def forward_input() -> None:
        while data := await viewer.some():
            await send(data=data)
        await call.done_writing()

    try:
        await send(id=id)
        desktop = Reader(replies())
        async for data in handshake.log_in(desktop):
            await send(data=data)
        async with in_background(forward_input):
            while data := await desktop.some():
                writer.write(data)
                await writer.drain()
    finally:
        call.cancel()
