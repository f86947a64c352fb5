"""Accepts connections, and copies between them."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from shiftboss_common.logs import log
from shiftboss_common.text.units import KIB

CHUNK_BYTES = 64 * KIB
# For each listening socket, so that one sandbox cannot use up the runner's file descriptors.
MAX_CONNECTIONS = 512
_RETRY_SECONDS = 0.1


@dataclass(frozen=True)
class Stream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def receive(self) -> bytes:
        return await self.reader.read(CHUNK_BYTES)


@contextlib.asynccontextmanager
async def opened(**where: Any) -> AsyncIterator[Stream]:
    """Connect, with the arguments of `asyncio.open_connection`."""
    stream = Stream(*await asyncio.open_connection(**where))
    # `drain` then waits for every byte, so that nothing is left to write at the end. A graceful
    # close could wait forever for a peer that does not read.
    if not where.get("ssl"):
        stream.writer.transport.set_write_buffer_limits(0)
    try:
        yield stream
    finally:
        stream.writer.transport.abort()


@contextlib.asynccontextmanager
async def as_tls_server(
    plain: Stream, greeting: bytes, tls: ssl.SSLContext
) -> AsyncIterator[Stream]:
    """Send a greeting, which the client answers by starting TLS."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    plain.writer.write(greeting)  # With no wait, in which the plain reader could take the answer.
    transport = await loop.start_tls(plain.writer.transport, protocol, tls, server_side=True)
    assert transport
    protocol.connection_made(transport)
    try:
        yield Stream(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
    finally:
        transport.abort()


class Listener:
    """Handles each connection to a socket in a task of its own, until it is closed."""

    def __init__(
        self, listening: socket.socket, handle: Callable[[Stream], Awaitable[None]]
    ) -> None:
        self._socket = listening
        self._handle = handle
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        listening.setblocking(False)
        self._listen()

    def close(self) -> None:
        """Free the address at once, and drop every connection."""
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for task in self._tasks:
            task.cancel()

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        if len(self._tasks) < MAX_CONNECTIONS:
            with contextlib.suppress(OSError):
                accepted, _ = self._socket.accept()
                task = asyncio.create_task(self._serve(accepted))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                task.add_done_callback(lambda _: accepted.close())  # It may never have started.
                return
        self._loop.remove_reader(self._socket)
        self._loop.call_later(_RETRY_SECONDS, self._listen)

    async def _serve(self, accepted: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError, EOFError):
                async with opened(sock=accepted.dup()) as stream:
                    accepted.close()
                    await self._handle(stream)
        except Exception:
            log.exception("a sandbox's connection failed")


async def splice(one: Stream, other: Stream) -> None:
    """Copy both ways, until both have ended or either fails."""
    await race(_copy(one, other), _copy(other, one), until=asyncio.FIRST_EXCEPTION)


async def race(*steps: Coroutine[Any, Any, None], until: str = asyncio.FIRST_COMPLETED) -> None:
    """Run steps until one ends, cancel the others, and raise its error if it had one."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()


async def _copy(source: Stream, sink: Stream) -> None:
    # A side that has closed may have sent an answer first, which the other copy must deliver.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        while data := await source.receive():
            await sink.send(data)
    if sink.writer.can_write_eof():
        with contextlib.suppress(OSError):
            sink.writer.write_eof()
    else:
        sink.writer.close()
