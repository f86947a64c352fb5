"""Reads one conversation's items: by position, by id, or by revision."""

import json
import re
import zlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

from google.protobuf.json_format import MessageToDict
from sqlalchemy import Connection, Executable, bindparam, case, func, select

from shiftboss.chat.v1.chat_pb2 import (
    DIRECTION_AFTER,
    DIRECTION_BEFORE,
    DIRECTION_TAIL,
    ListItemsRequest,
    ListItemsResponse,
    WatchItemsResponse,
)
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.store.deletion import is_deleted
from shiftboss_chat.store.pages import abridged, fill_page, parsable_start
from shiftboss_chat.store.rows import (
    AnyRow,
    find_conversation,
    item_from,
    no_such_conversation,
    require_conversation,
)
from shiftboss_chat.store.tables import items
from shiftboss_chat.store.trigrams import raw
from shiftboss_common.errors import InvalidArgument, NotFound, OutOfRange
from shiftboss_common.rpc.requests import page_size

_DEFAULT_PAGE_ITEMS = 200
_MAX_PAGE_ITEMS = 1000
_OF_A_TASK = re.compile("task-[0-9]+")
# With its other fields, an item of this size still fits in a message.
_MAX_WHOLE_BYTES = (4 << 20) - (64 << 10)
# Deflate shrinks text to a thousandth at best, so a body of this size is never too large.
_SURELY_SMALL_BYTES = _MAX_WHOLE_BYTES // 1032
_READ_BYTES = 64 << 10
_PIECE_CHARACTERS = 256 << 10

_SMALL_BODY = case((func.length(items.c.body) <= _SURELY_SMALL_BYTES, items.c.body)).label("body")
_IN_CONVERSATION = items.c.conversation == bindparam("conversation")
_ITEMS = select(*(c for c in items.c if c.name != "body"), _SMALL_BODY).where(_IN_CONVERSATION)
_BY_ID = _ITEMS.where(items.c.id == bindparam("id"))
_WHOLE_BY_ID = select(items).where(_IN_CONVERSATION, items.c.id == bindparam("id"))
_PAGE = _ITEMS.limit(bindparam("limit"))
_AFTER = _PAGE.where(items.c.seq > bindparam("cursor")).order_by(items.c.seq)
_BEFORE = _PAGE.where(items.c.seq < bindparam("cursor")).order_by(items.c.seq.desc())
_CHANGED = _PAGE.where(items.c.revision > bindparam("cursor")).order_by(items.c.revision)


def get_item(db: Connection, conversation_id: str, item_id: str) -> Item:
    item = _item_within_message_limit(db, _require_item(db, _BY_ID, conversation_id, item_id))
    return abridged(item) if item.truncated else item


def item_in_pieces(db: Connection, conversation_id: str, item_id: str) -> Iterator[str]:
    """Return an item's JSON in pieces. The iterator does not use the database."""
    item = item_from(_require_item(db, _WHOLE_BY_ID, conversation_id, item_id))
    content = MessageToDict(item, always_print_fields_with_no_presence=True)
    text = json.dumps(content, ensure_ascii=False)
    return (text[at : at + _PIECE_CHARACTERS] for at in range(0, len(text), _PIECE_CHARACTERS))


def _require_item(db: Connection, query: Executable, conversation_id: str, item_id: str) -> AnyRow:
    conversation = require_conversation(db, conversation_id)
    row = db.execute(query, {"conversation": conversation.key, "id": item_id}).first()
    if row is None:
        raise NotFound(
            f'"{conversation_id}" has no item "{item_id}"; take an id from its timeline.',
            reason="ITEM_NOT_FOUND",
        )
    return row


def list_items(db: Connection, request: ListItemsRequest) -> ListItemsResponse:
    size = page_size(request.page_size, default=_DEFAULT_PAGE_ITEMS, most=_MAX_PAGE_ITEMS)
    if request.seq < 0:
        raise InvalidArgument("seq cannot be negative; items are numbered from 1.")
    conversation = require_conversation(db, request.conversation_id)
    count = conversation.item_count
    cursor_reset = request.epoch not in (0, conversation.epoch)
    direction = DIRECTION_TAIL if cursor_reset else request.direction

    # The page holds the seqs strictly between `below` and `above`.
    if direction == DIRECTION_AFTER:
        below = min(request.seq, count)
        page = _page(db, _AFTER, conversation=conversation.key, cursor=below, limit=size)
        above = below + len(page) + 1
    else:
        above = count + 1
        if direction == DIRECTION_BEFORE:
            above = min(max(request.seq, 1), above)
        page = _page(db, _BEFORE, conversation=conversation.key, cursor=above, limit=size)[::-1]
        below = above - len(page) - 1
    return ListItemsResponse(
        items=page,
        epoch=conversation.epoch,
        has_older=below >= 1,
        has_newer=above <= count,
        cursor_reset=cursor_reset,
        revision=conversation.revision,
    )


def changes_after(db: Connection, conversation_id: str, revision: int) -> WatchItemsResponse:
    if revision < 0:
        raise InvalidArgument("after_revision cannot be negative; leave it out to get every item.")
    conversation = find_conversation(db, conversation_id)
    if conversation is None and is_deleted(db, conversation_id):
        raise NotFound(
            f'The conversation "{conversation_id}" was deleted; `shiftboss conversation list`'
            " shows the others.",
            reason="CONVERSATION_DELETED",
        )
    if conversation is None and not _OF_A_TASK.fullmatch(conversation_id):
        raise no_such_conversation(conversation_id)
    if revision and not (
        conversation and conversation.epoch_revision <= revision <= conversation.revision
    ):
        raise OutOfRange(
            f'"{conversation_id}" has no revision {revision} in its present epoch;'
            " watch again without one.",
            reason="REVISION_UNKNOWN",
        )
    if conversation is None:
        return WatchItemsResponse(caught_up=True)
    page = _page(
        db, _CHANGED, conversation=conversation.key, cursor=revision, limit=_MAX_PAGE_ITEMS
    )
    reached = page[-1].revision if page else conversation.revision
    return WatchItemsResponse(
        items=page,
        revision=reached,
        epoch=conversation.epoch,
        caught_up=reached == conversation.revision,
    )


def _page(db: Connection, statement: Executable, **parameters: Any) -> list[Item]:
    with db.execute(statement, parameters) as rows:
        return fill_page(abridged(_item_within_message_limit(db, row)) for row in rows)


def _item_within_message_limit(db: Connection, row: AnyRow) -> Item:
    """Return a row's item. If it is too large for a gRPC message, read only its start."""
    if row.body is not None:
        return item_from(row)
    inflater, data = zlib.decompressobj(), bytearray()
    with raw(db).blobopen("items", "body", row.key, readonly=True) as body:
        while len(data) < _MAX_WHOLE_BYTES and (deflated := body.read(_READ_BYTES)):
            data += inflater.decompress(deflated, _MAX_WHOLE_BYTES - len(data))
    start = data if inflater.eof else parsable_start(bytes(data), Item.DESCRIPTOR)
    columns = SimpleNamespace(**{**row._asdict(), "body": zlib.compress(start, level=0)})
    item = item_from(cast(AnyRow, columns))
    item.truncated = not inflater.eof
    return item
