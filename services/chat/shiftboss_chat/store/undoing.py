"""Marks the items of a task's conversation that its rewinds have undone.

The times of those turns are stored with the conversation, so that an item which arrives after the
rewind is marked too.
"""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, and_, false, or_, select, update

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.store.packing import item_columns
from shiftboss_chat.store.rows import AnyRow, find_conversation, item_from, micros
from shiftboss_chat.store.tables import conversations, items

Spans = Sequence[Sequence[int]]  # Each has its first microsecond, and the first after it.


def mark_if_undone(conversation: AnyRow, item: Item) -> None:
    if conversation.undone_spans:
        item.undone |= _covers(json.loads(conversation.undone_spans), item)


def set_spans(db: Connection, conversation_id: str, spans: Spans) -> bool:
    """Replace a conversation's undone spans, and return whether any item changed."""
    row, stored = find_conversation(db, conversation_id), json.dumps(spans) if spans else ""
    if row is None or stored == row.undone_spans:
        return False
    time, revision = items.c.create_time, row.revision
    either = [*json.loads(row.undone_spans or "[]"), *spans]
    within = or_(false(), *(and_(time >= start, time < end) for start, end in either))
    query = select(items.c.key).where(items.c.conversation == row.key, within).order_by(items.c.seq)
    for key in db.scalars(query).all():
        item = item_from(db.execute(select(items).where(items.c.key == key)).one())
        if item.undone != _covers(spans, item):
            item.undone, revision = not item.undone, revision + 1
            values = {"body": item_columns(item)["body"], "revision": revision}
            db.execute(update(items).where(items.c.key == key).values(values))
    this = update(conversations).where(conversations.c.key == row.key)
    db.execute(this.values(undone_spans=stored, revision=revision))
    return bool(revision != row.revision)


def _covers(spans: Spans, item: Item) -> bool:
    # The prompt still says what the task is for.
    time = micros(item.create_time)
    return item.id != "prompt" and any(start <= time < end for start, end in spans)
