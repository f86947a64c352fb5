"""Reads a conversation's items, whole however long they are."""

import sys
from collections.abc import Iterator

from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_client.stubs import Stubs
from shiftboss_common.errors import FailedPrecondition

_MAX_PAGE_ITEMS = 1000


def timeline(
    client: Stubs, conversation_id: str, first: int = 1, last: int = sys.maxsize
) -> Iterator[chat_pb2.ListItemsResponse]:
    """Yield the pages of items from seq `first` to `last`, with truncated items fetched in full."""
    seq, epoch = first - 1, 0
    while True:
        page = client.chat.ListItems(
            chat_pb2.ListItemsRequest(
                conversation_id=conversation_id,
                direction=chat_pb2.DIRECTION_AFTER,
                seq=seq,
                epoch=epoch,
                page_size=min(last - seq, _MAX_PAGE_ITEMS),
            )
        )
        if page.cursor_reset:
            raise FailedPrecondition(
                f"{conversation_id} was imported afresh while it was being read; try again."
            )
        for item in page.items:
            make_whole(client, conversation_id, item)
        yield page
        if not page.has_newer or page.items[-1].seq >= last:
            return
        seq, epoch = page.items[-1].seq, page.epoch


def make_whole(client: Stubs, conversation_id: str, item: Item) -> None:
    if item.truncated:
        item.CopyFrom(whole_item(client, conversation_id, item.id))


def whole_item(client: Stubs, conversation_id: str, item_id: str) -> Item:
    item = client.chat.GetItem(chat_pb2.GetItemRequest(conversation_id=conversation_id, id=item_id))
    if not item.truncated:
        return item
    from google.protobuf.json_format import Parse  # Slow to import, and seldom needed.

    request = chat_pb2.ReadItemRequest(conversation_id=conversation_id, id=item_id)
    text = "".join(piece.json for piece in client.chat.ReadItem(request))
    return Parse(text, Item(), ignore_unknown_fields=True)
