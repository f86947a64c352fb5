"""A WebSocket client."""

import asyncio
import collections
import contextlib

import wsproto
from wsproto import events


class WebSocket:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer
        self._connection = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._events = collections.deque()

    def send(self, event):
        self._writer.write(self._connection.send(event))

    async def event(self):
        while not self._events:
            self._connection.receive_data(await self._reader.read(1 << 16) or None)
            self._events.extend(self._connection.events())
        return self._events.popleft()

    async def chunks(self):
        """Yield the messages' bytes, and then keep the closing frame in `closing`."""
        while not isinstance(event := await self.event(), events.CloseConnection):
            if isinstance(event, events.BytesMessage):
                yield bytes(event.data)
        self.closing = event

    async def closed(self):
        async for _ in self.chunks():
            pass
        return self.closing.code, self.closing.reason


@contextlib.asynccontextmanager
async def websocket(port, path, token=None, subprotocols=(), origin=None):
    """Yield a socket whose `answer` is the server's response to the handshake."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        socket = WebSocket(reader, writer)
        headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        headers += [(b"origin", origin.encode())] if origin else []
        socket.send(
            events.Request("localhost", path, extra_headers=headers, subprotocols=[*subprotocols])
        )
        socket.answer = await socket.event()
        yield socket
    finally:
        writer.transport.abort()
