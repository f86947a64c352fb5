"""Reading RFB's fields from a stream of bytes, however it is split."""

import struct
from collections.abc import AsyncIterator
from typing import Any

PIECE_BYTES = 64 << 10


class Reader:
    """Buffers at most the requested bytes and one chunk. Reading past the end raises EOFError."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._held = bytearray()

    async def read(self, size: int) -> bytes:
        while len(self._held) < size:
            if (chunk := await anext(self._chunks, None)) is None:
                raise EOFError
            self._held += chunk
        data = bytes(self._held[:size])
        del self._held[:size]
        return data

    async def unpack(self, layout: str) -> tuple[Any, ...]:
        """Read fields as `struct` names them, in network order."""
        return struct.unpack(f"!{layout}", await self.read(struct.calcsize(f"!{layout}")))

    async def skip(self, size: int) -> None:
        while size:
            size -= len(await self.read(min(size, PIECE_BYTES)))

    async def some(self) -> bytes:
        """Return the next available bytes, or no bytes at the end of the stream."""
        try:
            return await self.read(1) + await self.read(min(len(self._held), PIECE_BYTES))
        except EOFError:
            return b""
