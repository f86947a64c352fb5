"""Reads conversations without their items: one by its id, or a list."""

import re

from sqlalchemy import Connection, bindparam, func, select, text, tuple_

from shiftboss.chat.v1.chat_pb2 import (
    Conversation,
    ListConversationsRequest,
    ListConversationsResponse,
)
from shiftboss_chat.store.deletion import IS_PRESENT
from shiftboss_chat.store.filters import conversation_filter, time_range
from shiftboss_chat.store.matching import check_query
from shiftboss_chat.store.pages import fill_page
from shiftboss_chat.store.rows import conversation_from, item_from, require_conversation
from shiftboss_chat.store.tables import IS_ASSISTANT, conversations, items
from shiftboss_common.rpc.requests import page_size, read_page_token, write_page_token

_MAX_MESSAGE_BYTES = 2 << 20

_NEWEST = (
    select(conversations)
    .where(IS_PRESENT)
    .order_by(conversations.c.create_time.desc(), conversations.c.key.desc())
)
_ASSISTANT_ITEMS = (
    select(items)
    .where(items.c.conversation == bindparam("conversation"), IS_ASSISTANT)
    .order_by(items.c.seq.desc())
)


def get_conversation(db: Connection, conversation_id: str) -> Conversation:
    row = require_conversation(db, conversation_id)
    conversation = conversation_from(row)
    conversation.last_assistant_message = _last_assistant_message(db, row.key)
    return conversation


def list_conversations(
    db: Connection, request: ListConversationsRequest
) -> ListConversationsResponse:
    size = page_size(request.page_size)
    conditions, values = conversation_filter(request)
    start, end = time_range(request)
    scope = (values, start, end, request.id_prefix, request.title_contains)
    # Keys start at 1, so the first page is what began before the end of the range.
    time, key = read_page_token(request.page_token, (int, int), scope) or (end, 0)
    statement = _NEWEST.where(
        *map(text, conditions),
        conversations.c.update_time >= start,
        tuple_(conversations.c.create_time, conversations.c.key) < (time, key),
    )
    if request.id_prefix:
        statement = statement.where(func.instr(conversations.c.id, request.id_prefix) == 1)
    if request.title_contains:
        check_query(request.title_contains)
        # SQLite's own comparisons ignore the case of ASCII letters only.
        pattern = f"(?i){re.escape(request.title_contains)}"
        statement = statement.where(conversations.c.title.regexp_match(pattern))
    rows = db.execute(statement.limit(size + 1), values).all()
    page = fill_page(map(conversation_from, rows[:size]))
    response = ListConversationsResponse(conversations=page)
    if len(page) < len(rows):
        last = rows[len(page) - 1]
        response.next_page_token = write_page_token((last.create_time, last.key), scope)
    return response


def _last_assistant_message(db: Connection, conversation: int) -> str:
    """Join the last consecutive assistant items. If the text is too long, return its end."""
    pieces: list[bytes] = []
    size, expected_seq = 0, None
    with db.execute(_ASSISTANT_ITEMS, {"conversation": conversation}) as rows:
        for row in rows:
            if expected_seq not in (None, row.seq) or size >= _MAX_MESSAGE_BYTES:
                break
            pieces.append(item_from(row).assistant.text.encode())
            size, expected_seq = size + len(pieces[-1]), row.seq - 1
    return b"".join(reversed(pieces))[-_MAX_MESSAGE_BYTES:].decode(errors="ignore")
