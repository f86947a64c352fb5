"""Length-prefixed byte strings. Unlike a repeated protobuf field, they need no copying."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

HEADER = struct.Struct("!I")


def framed(data: bytes) -> tuple[bytes, bytes]:
    return HEADER.pack(len(data)), data


def frames(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield the frames in the next `size` bytes. A frame that goes past them is a ValueError."""
    while size:
        header = stream.read(min(HEADER.size, size))
        length = HEADER.unpack(header)[0] if len(header) == HEADER.size else size
        if len(header) + length > size:
            stream.read(size - len(header))
            raise ValueError("a frame is cut short")
        size -= len(header) + length
        yield stream.read(length)
