"""Converts items to and from columns. It loads no storage library, for the import worker's sake."""

import io
import zlib
from typing import Any, Final

from shiftboss.chat.v1.item_pb2 import Item, ItemKind
from shiftboss_common.contracts.item_text import readable_parts
from shiftboss_common.text.plain import fold
from shiftboss_common.times import from_timestamp, to_micros

_OWN_COLUMNS: Final = ("id", "seq", "revision", "complete", "create_time")
_FOLDED_AT_ONCE = 1 << 20


def body_of(body: bytes) -> Item:
    """Return an item without the fields that have columns of their own."""
    return Item.FromString(zlib.decompress(body))


def unpacked(
    body: bytes, item_id: str, seq: int, revision: int, complete: bool, create_time: int
) -> Item:
    item = body_of(body)
    item.id, item.seq, item.revision, item.complete = item_id, seq, revision, complete
    item.create_time.FromMicroseconds(create_time)
    return item


def folded_text(item: Item) -> bytes:
    """Return `readable_text`, case-folded, in UTF-8.

    It is folded in pieces, since a single emoji makes a Python string four times as large.
    """
    folded = io.BytesIO()
    for number, (_, text) in enumerate(readable_parts(item)):
        folded.write(b"\n" if number else b"")
        for start in range(0, len(text), _FOLDED_AT_ONCE):
            folded.write(fold(text[start : start + _FOLDED_AT_ONCE]).encode())
    return folded.getvalue()


def item_columns(item: Item) -> dict[str, Any]:
    """Return the columns of an item's row.

    The item can be very long, so it is changed and restored instead of being copied.
    """
    own = Item(**{column: getattr(item, column) for column in _OWN_COLUMNS})
    for column in _OWN_COLUMNS:
        item.ClearField(column)
    rest = item.SerializeToString()
    item.MergeFrom(own)
    return {
        "id": item.id,
        "seq": item.seq,
        "revision": item.revision,
        "complete": item.complete,
        "create_time": to_micros(from_timestamp(item.create_time)),
        "kind": ItemKind.Value(f"ITEM_KIND_{item.WhichOneof('body')}".upper()),
        # Compression offsets the space that the folded copy takes. An unfinished item is rewritten
        # many times a second, so it is stored at level 0, uncompressed.
        "body": zlib.compress(rest, level=1 if item.complete else 0),
    }
