"""Reading RFB's fields from a stream of bytes, however it is split."""

import struct
from collections.abc import AsyncIterator
from typing import Any

CHUNK_BYTES = 64 << 10


class Reader:
    """Buffers at most the requested bytes and one chunk. Reading past the end raises EOFError."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()

    async def read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if (chunk := await anext(self._chunks, None)) is None:
                raise EOFError
            self._buffer += chunk
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    async def unpack(self, layout: str) -> tuple[Any, ...]:
        """Read fields as `struct` names them, in network order."""
        return struct.unpack(f"!{layout}", await self.read(struct.calcsize(f"!{layout}")))

    async def skip(self, size: int) -> None:
        while size:
            size -= len(await self.read(min(size, CHUNK_BYTES)))

    async def some(self) -> bytes:
        """Return the next available bytes, or no bytes at the end of the stream."""
        try:
            return await self.read(1) + await self.read(min(len(self._buffer), CHUNK_BYTES))
        except EOFError:
            return b""
