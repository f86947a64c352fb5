"""Extracts from an agent's history the items that an attach session added."""

from collections.abc import Iterable, Iterator, Set

from google.protobuf.message import Message

from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss_chat.histories.changes import Amend, Put, Undo, amended
from shiftboss_chat.store.item_writes import MAX_ITEM_BYTES

_CUT_NOTICE_BYTES = 1000  # Room for the notice that says how much was cut.


def new_items(changes: Iterable[Put | Amend | Undo], earlier_ids: Set[str]) -> list[Item]:
    """Return, in order, the items of one file whose ids are not in `earlier_ids`."""
    new: dict[str, tuple[Item, int]] = {}
    for change in changes:
        if isinstance(change, Undo):
            for item, position in new.values():
                item.undone |= position >= change.position
        elif change.item.id in new:
            known, position = new[change.item.id]
            is_part = isinstance(change, Amend) or not change.item.WhichOneof("body")
            item = amended(known, change.item) if is_part else change.item
            item.create_time.CopyFrom(known.create_time)
            new[item.id] = item, position
        elif change.item.id not in earlier_ids and change.item.WhichOneof("body"):
            new[change.item.id] = change.item, change.position
    return [item for item, _ in new.values()]


def truncated_to_fit(item: Item) -> Item:
    """Cut the middle out of an item's longest texts until the item is within the size limit."""
    for owner, name in sorted(_texts(item), key=lambda each: -len(getattr(*each))):
        if (excess := item.ByteSize() - MAX_ITEM_BYTES) <= 0:
            break
        data = getattr(owner, name).encode()
        kept = max(len(data) - excess - _CUT_NOTICE_BYTES, 0) // 2
        gap = f"\n[{len(data) - 2 * kept:,} bytes left out]\n".encode()
        setattr(owner, name, (data[:kept] + gap + data[len(data) - kept :]).decode(errors="ignore"))
    if item.ByteSize() > MAX_ITEM_BYTES:
        item.note.CopyFrom(Text(text="An item that was too large to keep is left out here."))
    return item


def _texts(message: Message) -> Iterator[tuple[Message, str]]:
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _texts(inner)
        elif isinstance(value, str) and len(value) > _CUT_NOTICE_BYTES:
            yield message, field.name
