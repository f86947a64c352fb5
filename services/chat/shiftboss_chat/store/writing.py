"""Stores conversations and items, in the same few statements however many items there are."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import Connection, LargeBinary, bindparam, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite, ItemWrite
from shiftboss_chat.store import contents, undoing
from shiftboss_chat.store.deletion import is_deleted
from shiftboss_chat.store.item_writes import Draft, check_conversation
from shiftboss_chat.store.packing import folded_text, item_columns
from shiftboss_chat.store.rows import AnyRow, find_conversation, item_from, micros
from shiftboss_chat.store.tables import bookmarks, conversations, folded_texts, items
from shiftboss_chat.store.trigrams import raw

_DESCRIPTION = (
    *("title", "task", "agent", "machine", "directory"),
    *("agent_conversation_id", "continued_conversation_id", "workspace", "has_secrets"),
)
_IDS_PER_STATEMENT = 500
_MAX_BOUND_BYTES = 4 << 20
_SCHEDULER = "scheduler"

_ADD_CONVERSATION = insert(conversations).returning(conversations)
_CHANGE_CONVERSATION = update(conversations).where(conversations.c.key == bindparam("target"))
_IN_CONVERSATION = items.c.conversation == bindparam("conversation")
_STORED_ITEMS = select(items).where(
    _IN_CONVERSATION, items.c.id.in_(bindparam("ids", expanding=True))
)
_ITEM_KEY = select(items.c.key).where(_IN_CONVERSATION, items.c.seq == bindparam("seq"))
_PUT_ITEM = insert(items).on_conflict_do_update(
    index_elements=["conversation", "seq"],
    set_={
        column: insert(items).excluded[column]
        for column in ("revision", "version", "kind", "complete", "body")
    },
)
_SET_VERSION = update(items).where(
    items.c.conversation == bindparam("target"), items.c.seq == bindparam("target_seq")
)
# An upsert, since OR REPLACE would bypass the triggers that keep the index current.
_PUT_FOLDED_TEXT = (
    insert(folded_texts)
    .from_select(
        ["item", "text"],
        select(items.c.key, bindparam("folded", type_=LargeBinary)).where(
            _IN_CONVERSATION, items.c.seq == bindparam("seq")
        ),
    )
    .on_conflict_do_update(
        index_elements=["item"],
        set_={"text": insert(folded_texts).excluded.text},
        where=folded_texts.c.text != insert(folded_texts).excluded.text,
    )
)
_BOOKMARK = select(bookmarks.c.revision).where(bookmarks.c.service == _SCHEDULER)
_PUT_BOOKMARK = insert(bookmarks).prefix_with("OR REPLACE")


def scheduler_revision(db: Connection) -> int:
    return int(db.execute(_BOOKMARK).scalar() or 0)


def set_scheduler_revision(db: Connection, revision: int) -> None:
    db.execute(_PUT_BOOKMARK, {"service": _SCHEDULER, "revision": revision})


def store(db: Connection, change: ConversationWrite, now: Timestamp, *, describe: bool) -> bool:
    """Apply writes to a conversation, creating it if needed. Return whether any item changed.

    With `describe`, the given title and other descriptive fields also update an existing
    conversation.
    """
    given = change.conversation
    check_conversation(given)
    row = find_conversation(db, given.id)
    if row is None and is_deleted(db, given.id):
        return False
    row = row or _add_conversation(db, given, now)
    dropped = contents.add(db, row.key, change.pieces)
    changes = _store_items(db, row, change.writes, dropped, now)
    items_changed = bool(changes)
    if describe:
        for field in _DESCRIPTION:
            if getattr(given, field) not in ("", False, getattr(row, field)):
                changes[field] = getattr(given, field)
    if changes:
        db.execute(_CHANGE_CONVERSATION, {"target": row.key, **changes})
    return items_changed


def _add_conversation(db: Connection, given: Conversation, now: Timestamp) -> AnyRow:
    began = micros(given.create_time if given.HasField("create_time") else now)
    values = {field: getattr(given, field) for field in ("id", *_DESCRIPTION)}
    values.update(epoch=1, item_count=0, revision=0, create_time=began, update_time=began)
    return db.execute(_ADD_CONVERSATION, values).one()


def _store_items(
    db: Connection,
    conversation: AnyRow,
    writes: Sequence[ItemWrite],
    dropped: list[str],
    now: Timestamp,
) -> dict[str, Any]:
    """Store the items, and return the conversation's columns that must be updated to match.

    `dropped` has the ids of artifacts that have lost their content, which their items must say.
    """
    drafts = {
        id: draft for id, draft in _drafts(db, conversation, dropped).items() if draft.stored
    } | _drafts(db, conversation, list(dict.fromkeys(write.item.id for write in writes)))
    versions_before = {item_id: draft.version for item_id, draft in drafts.items()}
    for write in writes:
        drafts[write.item.id].apply(write)

    count, revision = conversation.item_count, conversation.revision
    changed: list[tuple[Item, int]] = []
    for item_id, draft in drafts.items():
        item = draft.result(now)
        undoing.mark_if_undone(conversation, item)
        if item.HasField("artifact"):
            contents.set_state(db, conversation.key, item)
        if item != draft.stored:
            revision += 1
            item.revision = revision
            if draft.stored is None:
                count += 1
                item.seq = count
            changed.append((item, draft.version))
        elif draft.version != versions_before[item_id]:
            # Nothing changed for watchers, but save the version so that a late, older write is
            # still ignored.
            where = {"target": conversation.key, "target_seq": item.seq}
            db.execute(_SET_VERSION, {**where, "version": draft.version})
    if not changed:
        return {}

    put_items(
        db,
        conversation.key,
        [item_columns(item) | {"version": version} for item, version in changed],
        [folded_text(item) for item, _ in changed],
    )
    newest = max(conversation.update_time, *(micros(item.create_time) for item, _ in changed))
    return {"item_count": count, "revision": revision, "update_time": newest}


def _drafts(db: Connection, conversation: AnyRow, ids: list[str]) -> dict[str, Draft]:
    """Return a draft for each id, in their order, begun from the stored item if there is one."""
    drafts = {item_id: Draft() for item_id in ids}
    if conversation.item_count:
        for start in range(0, len(ids), _IDS_PER_STATEMENT):
            some = ids[start : start + _IDS_PER_STATEMENT]
            for row in db.execute(_STORED_ITEMS, {"conversation": conversation.key, "ids": some}):
                drafts[row.id] = Draft(item_from(row), row.version)
    return drafts


def put_items(
    db: Connection, conversation: int, rows: Sequence[dict[str, Any]], texts: Sequence[bytes]
) -> None:
    """Add or replace items by their seq, each with its folded text."""
    owner = {"conversation": conversation}
    db.execute(_PUT_ITEM, [owner | row for row in rows])
    short = []
    for row, text in zip(rows, texts, strict=True):
        place = {**owner, "seq": row["seq"]}
        if len(text) > _MAX_BOUND_BYTES:
            _put_long_text(db, db.execute(_ITEM_KEY, place).scalar_one(), text)
        else:
            short.append(place | {"folded": text})
    if short:
        db.execute(_PUT_FOLDED_TEXT, short)


def _put_long_text(db: Connection, item: int, text: bytes) -> None:
    """Write a text through a blob handle. As a parameter it would be copied several times."""
    db.execute(delete(folded_texts).where(folded_texts.c.item == item))
    db.execute(insert(folded_texts).values(item=item, text=func.zeroblob(len(text))))
    with raw(db).blobopen(folded_texts.name, "text", item) as blob:
        blob.write(text)
