"""The messages that a client sends: RFC 6143, 7.5, and the extensions that TigerVNC knows."""

import struct
from collections.abc import Sequence
from enum import IntEnum


class Kind(IntEnum):
    SET_PIXEL_FORMAT = 0
    SET_ENCODINGS = 2
    UPDATE_REQUEST = 3
    KEY = 4
    POINTER = 5
    CUT_TEXT = 6
    CONTINUOUS_UPDATES = 150
    FENCE = 248
    POWER = 250
    SET_DESKTOP_SIZE = 251
    QEMU = 255


def set_encodings(encodings: Sequence[int]) -> bytes:
    return struct.pack(f"!BxH{len(encodings)}i", Kind.SET_ENCODINGS, len(encodings), *encodings)


def update_request(width: int, height: int) -> bytes:
    """Return a request for a full, non-incremental update of the area at the top left."""
    return struct.pack("!B5xHH", Kind.UPDATE_REQUEST, width, height)


def key(keysym: int, *, down: bool) -> bytes:
    return struct.pack("!B?2xI", Kind.KEY, down, keysym)


def pointer(x: int, y: int, buttons: int = 0) -> bytes:
    return struct.pack("!BBHH", Kind.POINTER, buttons, x, y)


def clipboard(flags: int, body: bytes = b"") -> bytes:
    """Return an extended clipboard message, which is marked by a negative length."""
    return struct.pack("!B3xiI", Kind.CUT_TEXT, -4 - len(body), flags) + body
