"""Carries connections to a run's ports on the machine's loopback into its sandboxes.

The runner never connects to anything inside, which could be a link to another socket. Instead the
relay keeps one spare connection to the runner, on which it is told a port.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from functools import partial

from shiftboss_runner.host import ports
from shiftboss_runner.sandbox.network import relay, streams
from shiftboss_runner.sandbox.network.streams import Listener, Stream

_ANSWER_SECONDS = 5


class Inlet:
    """The way into one sandbox."""

    def __init__(self) -> None:
        self._spares: asyncio.Queue[tuple[Stream, asyncio.Event]] = asyncio.Queue()

    async def keep_spare(self, stream: Stream) -> None:
        used = asyncio.Event()
        self._spares.put_nowait((stream, used))
        await used.wait()

    async def carry(self, client: Stream, port: int) -> bool:
        """Carry a connection to its end. Return False if nothing inside listens on the port."""
        with contextlib.ExitStack() as in_use:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    inside, used = await self._spares.get()
                    in_use.callback(used.set)
                    await inside.send(port.to_bytes(relay.PORT_BYTES))
                    await inside.reader.readexactly(len(relay.CONNECTED))
            except (OSError, EOFError):
                return False
            await streams.splice(client, inside)
            return True


class PortRanges:
    """The ranges that are open. An agent's sandbox and its check's share one."""

    def __init__(self) -> None:
        self._inlets: dict[int, list[Inlet]] = {}
        self._listeners: dict[int, list[Listener]] = {}

    @contextlib.contextmanager
    def leading_to(self, inlet: Inlet, first_port: int) -> Iterator[None]:
        if first_port not in self._inlets:
            self._inlets[first_port] = []
            self._listeners[first_port] = list(self._listen(first_port))
        inlets = self._inlets[first_port]
        inlets.append(inlet)
        try:
            yield
        finally:
            inlets.remove(inlet)
            if not inlets:
                del self._inlets[first_port]
                for listener in self._listeners.pop(first_port):
                    listener.close()

    def _listen(self, first_port: int) -> Iterator[Listener]:
        for port in range(first_port, first_port + ports.COUNT):
            # A port that another program has taken is still the task's own inside.
            with contextlib.suppress(OSError):
                listening = socket.create_server(("127.0.0.1", port))
                yield Listener(listening, partial(_carry, self._inlets[first_port], port))


async def _carry(inlets: list[Inlet], port: int, client: Stream) -> None:
    for inlet in inlets[::-1]:  # The newest first: a check, before the agent that waits for it.
        if await inlet.carry(client, port):
            return
