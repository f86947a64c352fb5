"""Relays a VNC session between a caller that has no password and a desktop that requires one."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from shiftboss_desktops.vnc import handshake
from shiftboss_desktops.vnc.view_only import next_view_only_message
from shiftboss_desktops.vnc.wire import Reader


async def relay(
    port: int, password: str, incoming: AsyncIterator[bytes], *, view_only: bool
) -> AsyncGenerator[bytes]:
    """Yield the server's bytes until `incoming` ends, with backpressure in both directions."""
    client = Reader(incoming)
    async with handshake.logged_in(port, password) as (server, writer):
        try:
            async for data in handshake.greet(client):
                yield data
        except EOFError:
            return
        # No task group: its failure would cancel whatever our caller does between two yields.
        sending = asyncio.create_task(_send(client, writer, view_only))
        try:
            while data := await _received(server):
                yield data
            if not (sending.done() and sending.result()):
                raise handshake.unreachable("closed the connection")
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)


async def _received(server: Reader) -> bytes:
    try:
        return await server.some()
    except OSError:
        return b""


async def _send(client: Reader, writer: asyncio.StreamWriter, view_only: bool) -> bool:
    """Forward the client's bytes. Return whether the client, not the desktop, ended the stream."""
    try:
        with contextlib.suppress(EOFError):
            while data := await (next_view_only_message(client) if view_only else client.some()):
                writer.write(data)
                await writer.drain()
        return True
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            writer.write_eof()  # The desktop reads what remains, and then closes.
