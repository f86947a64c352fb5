"""Keeps a page within its size, as protobuf and as the JSON that the gateway makes of it."""

from collections.abc import Iterable
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue

from shiftboss.chat.v1.item_pb2 import Item

M = TypeVar("M", bound=Message)

MAX_PAGE_BYTES = 2 << 20
_MAX_TOOL_BYTES = 64 << 10
_MAX_OTHER_BYTES = MAX_PAGE_BYTES - 1024  # The rest is for the page's own fields.
_PREVIEW_CHARACTERS = 16_000
# Roughly what JSON's field names and zero values add to a message, and to an entry of a list.
_MESSAGE_OVERHEAD_BYTES = 400
_ENTRY_OVERHEAD_BYTES = 50

_LENGTH_DELIMITED = 2
_SHORT_ESCAPES = b'\b\t\n\f\r"\\'
_LONG_ESCAPES = bytes(set(range(32)) - set(_SHORT_ESCAPES))


def fill_page(candidates: Iterable[M]) -> list[M]:
    """Take candidates until the page is full. The first is taken whatever its size."""
    page: list[M] = []
    room = _MAX_OTHER_BYTES
    for candidate in candidates:
        room -= _estimated_bytes(candidate)
        if page and room < 0:
            break
        page.append(candidate)
    return page


def abridged(item: Item) -> Item:
    """Return the item, with a body that is too long for a page cut down to its start."""
    kind = str(item.WhichOneof("body"))
    if item.truncated or _estimated_bytes(item) > (
        _MAX_TOOL_BYTES if kind == "tool" else _MAX_OTHER_BYTES
    ):
        if kind == "tool" and len(item.tool.input_json) > _PREVIEW_CHARACTERS // 2:
            item.tool.input_json = ""  # The start of a JSON text is not JSON.
        _cut(getattr(item, kind), _PREVIEW_CHARACTERS)
        item.truncated = True
        # A message keeps the memory of the text that was cut from it, so return a fresh copy.
        return Item.FromString(item.SerializeToString())
    return item


def parsable_start(data: bytes, descriptor: Any) -> bytes:
    """Repair a truncated serialized message, keeping the part of its last field that is there."""
    start = 0
    try:
        while True:
            tag, after_tag = _read_varint(data, start)
            number, end = _read_varint(data, after_tag)
            if tag & 7 == _LENGTH_DELIMITED:  # An item's other fields are all varints.
                if end + number > len(data):
                    break
                end += number
            start = end
    except IndexError:
        return data[:start]
    if inner := descriptor.fields_by_number[tag >> 3].message_type:
        value = parsable_start(data[end:], inner)
    else:
        value = data[end:].decode(errors="ignore").encode()
    # BytesValue is a one-byte tag, then the length and the bytes.
    length_and_value = BytesValue(value=value).SerializeToString()[1:] or b"\0"
    return data[:after_tag] + length_and_value


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number, and where it ends."""
    end = start
    while data[end] & 0x80:
        end += 1
    groups = enumerate(data[start : end + 1])
    return sum((byte & 0x7F) << (7 * place) for place, byte in groups), end + 1


def _cut(message: Message, room: int) -> int:
    """Keep the first `room` characters of a message's strings, and return the room left."""
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, value[: max(room, 0)])
            room -= len(value)
        elif field.is_repeated:
            kept = 0
            while kept < len(value) and room > 0:
                room = _cut(value[kept], room - _ENTRY_OVERHEAD_BYTES)
                kept += 1
            del value[kept:]
    return room


def _estimated_bytes(message: Message) -> int:
    data = message.SerializeToString()
    short_escapes = len(data) - len(data.translate(None, _SHORT_ESCAPES))
    long_escapes = len(data) - len(data.translate(None, _LONG_ESCAPES))
    return _MESSAGE_OVERHEAD_BYTES + len(data) + short_escapes + 5 * long_escapes
