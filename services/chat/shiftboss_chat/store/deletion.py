"""Deletes conversations in two steps: marks one as deleted at once, then erases it in batches."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, Select, String, bindparam, delete, func, insert, select, update

from shiftboss_chat.store import contents
from shiftboss_chat.store.rows import AnyRow, find_conversation, require_conversation
from shiftboss_chat.store.tables import (
    conversations,
    deleted_conversations,
    erasures,
    folded_texts,
    items,
)
from shiftboss_chat.store.trigrams import BATCH_ITEMS, batch_size

_EXPIRED_PER_STEP = 100
_DESCRIPTION = [
    column.name
    for column in conversations.c
    if isinstance(getattr(column.type, "impl", column.type), String)
]
IS_PRESENT = conversations.c.key.not_in(select(erasures))
_TOMBSTONE = select(deleted_conversations).where(deleted_conversations.c.id == bindparam("id"))


def is_deleted(db: Connection, conversation_id: str) -> bool:
    """Tell whether writes to a conversation are to be acknowledged and dropped."""
    return db.execute(_TOMBSTONE, {"id": conversation_id}).first() is not None


def clear_items(db: Connection, conversation_key: int) -> None:
    """Empty a conversation and begin its next epoch. The caller wakes its watchers.

    This sets its `epoch`, `item_count` and `revision`, so read its row again afterwards.
    """
    _remove_items(db, select(items.c.key).where(items.c.conversation == conversation_key))
    revision = conversations.c.revision + 1
    db.execute(
        update(conversations)
        .where(conversations.c.key == conversation_key)
        .values(
            epoch=conversations.c.epoch + 1,
            item_count=0,
            revision=revision,
            epoch_revision=revision,
        )
    )


def mark_deleted(db: Connection, conversation_id: str, now: int) -> set[str]:
    """Hide a conversation from readers and writers, and return its id. Items are erased later."""
    _mark_deleted(db, require_conversation(db, conversation_id), tombstone=now)
    return {conversation_id}


def mark_task_deleted(db: Connection, conversation_id: str, now: int) -> set[str]:
    """Mark a task's conversation and its subagents' as deleted, and return their ids."""
    deleted_ids, left = set(), [conversation_id]
    while left:
        deleted_ids.add(id := left.pop())
        if row := find_conversation(db, id):
            _mark_deleted(db, row, tombstone=None)
        db.execute(insert(deleted_conversations).prefix_with("OR IGNORE"), {"id": id, "time": now})
        children = select(conversations.c.id).where(conversations.c.parent_conversation_id == id)
        left += db.scalars(children)
    return deleted_ids


def expired_batch(db: Connection, before: int) -> Sequence[AnyRow]:
    old = select(conversations).where(conversations.c.update_time < before, IS_PRESENT)
    return db.execute(old.limit(_EXPIRED_PER_STEP)).all()


def expire(db: Connection, before: int, now: int) -> set[str]:
    """Mark as deleted a batch of conversations last updated before a time. Return their ids."""
    rows = expired_batch(db, before)
    for row in rows:
        # A task's conversation gets no tombstone: the task can still run, and its new items must be
        # stored.
        _mark_deleted(db, row, tombstone=None if row.task else now)
    return {row.id for row in rows}


def pending_erasures(db: Connection) -> Sequence[int]:
    return db.execute(select(erasures)).scalars().all()


def remove_some_items(db: Connection, keys: Sequence[int]) -> bool:
    """Remove one batch of these conversations' content or items. Return whether there was any."""
    if contents.remove_some(db, _listed(keys)):
        return True
    sizes = db.execute(
        select(items.c.key, func.length(items.c.body) + func.length(folded_texts.c.text))
        .outerjoin_from(items, folded_texts)
        .where(items.c.conversation.in_(_listed(keys)))
        .limit(BATCH_ITEMS)
    ).all()
    count = batch_size(size or 0 for _, size in sizes)
    _remove_items(db, _listed([key for key, _ in sizes[:count]]))
    return count > 0


def finish(db: Connection, keys: Sequence[int]) -> None:
    """Delete the rows of erased conversations, after which their keys can be reused."""
    db.execute(delete(erasures).where(erasures.c.conversation.in_(_listed(keys))))
    db.execute(delete(conversations).where(conversations.c.key.in_(_listed(keys))))


def _mark_deleted(db: Connection, row: AnyRow, tombstone: int | None) -> None:
    if tombstone is not None:
        db.execute(insert(deleted_conversations), {"id": row.id, "time": tombstone})
    db.execute(insert(erasures), {"conversation": row.key})
    # The row must stay while it has items, so blank it and give it a blob as its id, which no
    # request can name.
    blank = dict.fromkeys(_DESCRIPTION, "") | {"id": func.randomblob(16)}
    db.execute(update(conversations).where(conversations.c.key == row.key).values(blank))


def _remove_items(db: Connection, keys: Select[int]) -> None:
    db.execute(delete(folded_texts).where(folded_texts.c.item.in_(keys)))
    db.execute(delete(items).where(items.c.key.in_(keys)))


def _listed(keys: Sequence[int]) -> Select[int]:
    return select(func.json_each(json.dumps(keys)).table_valued("value").c.value)
