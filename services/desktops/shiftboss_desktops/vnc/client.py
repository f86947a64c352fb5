"""A VNC client that takes pictures and sends input."""

import asyncio
import contextlib
import struct
import zlib
from collections.abc import AsyncIterator

from PIL import Image

from shiftboss_desktops.vnc import handshake, messages
from shiftboss_desktops.vnc.wire import Reader

_ANSWER_SECONDS = 30
_MAX_SIDE = 16384
_STRIPE_BYTES = 1 << 20
# True colour in 32 bits, little-endian, with red in the lowest byte.
_RGBX = struct.pack(
    "!B3xBB??3H3B3x", messages.Kind.SET_PIXEL_FORMAT, 32, 24, False, True, 255, 255, 255, 0, 8, 16
)
_RAW, _EXTENDED_CLIPBOARD = 0, 0xC0A1E5CE - (1 << 32)
_UPDATE, _BELL, _CUT_TEXT = 0, 2, 3
_TEXT, _CAPABILITIES, _REQUEST, _NOTIFY, _PROVIDE = (1 << bit for bit in (0, 24, 25, 27, 28))


@contextlib.asynccontextmanager
async def connect(port: int, password: str) -> AsyncIterator["Client"]:
    async with handshake.logged_in(port, password) as (server, writer):
        async with handshake.answering(_ANSWER_SECONDS):
            width, height, name_size = await server.unpack("HH16xI")
            await server.skip(name_size)
        if not (0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE):
            raise handshake.unreachable(f"claims a screen of {width}x{height} pixels")
        writer.write(_RGBX + messages.set_encodings([_RAW]))
        yield Client(server, writer, width, height)


class Client:
    def __init__(
        self, server: Reader, writer: asyncio.StreamWriter, width: int, height: int
    ) -> None:
        self._server = server
        self._writer = writer
        self.width, self.height = width, height
        self._offered = b""
        self.offer_taken = False

    async def picture(self) -> Image.Image:
        return await self._fetch(self.width, self.height)

    async def send(self, *events: bytes) -> None:
        """Send messages, and return once the desktop has handled them."""
        self._writer.write(b"".join(events))
        await self._fetch(1, 1)  # The server handles messages in order.

    async def offer(self, text: str) -> None:
        """Offer a line on the clipboard for as long as this client is connected.

        The server's requests for the text are answered during later calls of `send`.
        """
        self._offered, self.offer_taken = text.encode() + b"\0", False
        actions = _CAPABILITIES | _REQUEST | _NOTIFY | _PROVIDE
        await self.send(
            messages.set_encodings([_RAW, _EXTENDED_CLIPBOARD]),
            messages.clipboard(actions | _TEXT, bytes(4)),
            messages.clipboard(_NOTIFY | _TEXT),
        )

    async def _fetch(self, width: int, height: int) -> Image.Image:
        image = Image.new("RGB", (width, height))
        self._writer.write(messages.update_request(width, height))
        async with handshake.answering(_ANSWER_SECONDS):
            while (kind := (await self._server.read(1))[0]) != _UPDATE:
                if kind == _CUT_TEXT:
                    await self._take_cut_text()
                elif kind != _BELL:
                    raise handshake.unreachable(f"sent a message of the unknown type {kind}")
            (rectangles,) = await self._server.unpack("xH")
            for _ in range(rectangles):
                await self._paint(image)
        return image

    async def _paint(self, image: Image.Image) -> None:
        x, y, width, height, encoding = await self._server.unpack("4Hi")
        if encoding != _RAW:
            raise handshake.unreachable(f"used the encoding {encoding}, which was not asked for")
        stripe = _STRIPE_BYTES // (4 * max(width, 1))
        for top in range(0, height, stripe):
            rows = min(stripe, height - top)
            pixels = await self._server.read(4 * width * rows)
            image.paste(Image.frombytes("RGB", (width, rows), pixels, "raw", "RGBX"), (x, y + top))

    async def _take_cut_text(self) -> None:
        (size,) = await self._server.unpack("3xi")
        if size > -4:
            return await self._server.skip(abs(size))
        (flags,) = await self._server.unpack("I")
        await self._server.skip(-size - 4)
        if flags & (_CAPABILITIES | _REQUEST) == _REQUEST:
            packed = zlib.compress(struct.pack("!I", len(self._offered)) + self._offered)
            self._writer.write(messages.clipboard(_PROVIDE | _TEXT, packed))
            self.offer_taken = True
        return None
