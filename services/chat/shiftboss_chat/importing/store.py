"""Writes plans, and reads checkpoints and settings."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, case, delete, insert, select, update
from sqlalchemy.dialects import sqlite

from shiftboss.chat.v1.imports_pb2 import ImportSettings
from shiftboss.internal.chat.v1.history_pb2 import Checkpoint, Source
from shiftboss_chat.histories.changes import own_id_in
from shiftboss_chat.importing.plans import ConversationPlan, Plan
from shiftboss_chat.recording.live_conversations import (
    owning_conversation_with_secrets,
    owning_task_conversation,
    record_live,
)
from shiftboss_chat.store.deletion import clear_items, is_deleted
from shiftboss_chat.store.import_tables import copies, import_settings, placements, replies, sources
from shiftboss_chat.store.rows import find_conversation
from shiftboss_chat.store.tables import conversations
from shiftboss_chat.store.writing import put_items

_SOURCES = select(sources).where(
    sources.c.machine == bindparam("machine"),
    sources.c.path.in_(bindparam("paths", expanding=True)),
)
_MOVED = sqlite.insert(sources).excluded
_PUT_SOURCE = sqlite.insert(sources).on_conflict_do_update(
    index_elements=["key"],
    set_={
        "version": _MOVED.version,
        "checkpoint": _MOVED.checkpoint,
        "reader_state": case((sources.c.reader_state.is_not(None), _MOVED.reader_state)),
    },
)
_PUT_COPY = insert(copies).prefix_with("OR REPLACE")
_PUT_REPLY = insert(replies).prefix_with("OR REPLACE")
_PLACED = sqlite.insert(placements).excluded
_PUT_PLACEMENT = sqlite.insert(placements).on_conflict_do_update(
    index_elements=["conversation", "source", "seq"],
    set_={"reading": _PLACED.reading, "position": _PLACED.position},
    where=placements.c.reading != _PLACED.reading,
)
_ADD_CONVERSATION = insert(conversations).returning(conversations.c.key)
_CHANGE_CONVERSATION = update(conversations).where(conversations.c.key == bindparam("target"))
_SETTINGS = select(import_settings.c.settings)
_PUT_SETTINGS = insert(import_settings).prefix_with("OR REPLACE").values(key=1)


def sources_at(db: Connection, machine: str, paths: Sequence[bytes]) -> list[Source]:
    found = []
    for row in db.execute(_SOURCES, {"machine": machine, "paths": paths}):
        checkpoint = Checkpoint.FromString(row.checkpoint)
        checkpoint.reader_state = row.reader_state or ""
        found.append(
            Source(path=row.path, part=row.part, version=row.version, checkpoint=checkpoint)
        )
    return found


def settings(db: Connection) -> ImportSettings:
    found = ImportSettings(keep_up=False)
    found.MergeFromString(db.execute(_SETTINGS).scalar() or b"")
    return found


def set_settings(db: Connection, given: ImportSettings) -> None:
    db.execute(_PUT_SETTINGS, {"settings": given.SerializeToString()})


def apply(db: Connection, plan: Plan) -> bool:
    """Write a plan. Return False, writing nothing, if a conversation changed since planning."""
    if not all(_is_current(db, each) for each in plan.conversations):
        return False
    if plan.sources:
        db.execute(_PUT_SOURCE, plan.sources)
    for each in plan.conversations:
        # The first check catches a subagent that was left out with its parent earlier in this loop.
        if holder := owning_task_conversation(db, each.id) or owning_conversation_with_secrets(
            db, each.parent_id
        ):
            _leave_out(db, each, holder)
        else:
            _write(db, each)
    return True


def _is_current(db: Connection, plan: ConversationPlan) -> bool:
    row = find_conversation(db, plan.id)
    basis = (row.key, row.revision) if row else None
    return basis == plan.basis and not (
        is_deleted(db, plan.id) or owning_task_conversation(db, plan.id)
    )


def _leave_out(db: Connection, plan: ConversationPlan, holder: str) -> None:
    record_live(db, holder, own_id_in(plan.id))
    keys = [copy["source"] for copy in plan.copies]
    db.execute(update(sources).where(sources.c.key.in_(keys)).values(reader_state=None))
    plan.changed = False


def _write(db: Connection, plan: ConversationPlan) -> None:
    columns = dict(plan.columns)
    if plan.parent_id:
        columns["parent_conversation_id"] = (
            owning_task_conversation(db, plan.parent_id) or plan.parent_id
        )
    if plan.basis is None:
        fixed = {"id": plan.id, "task": "", "epoch": 1}
        key = db.execute(_ADD_CONVERSATION, columns | fixed).scalar_one()
    else:
        key = plan.basis[0]
        if plan.new_epoch:
            clear_items(db, key)
            for table in (placements, copies, replies):
                db.execute(delete(table).where(table.c.conversation == key))
        db.execute(_CHANGE_CONVERSATION, {"target": key, **columns})
    if plan.items:
        put_items(db, key, [row | {"version": 0} for row in plan.items], plan.folded_texts)
    for statement, rows in (
        (_PUT_COPY, plan.copies),
        (_PUT_PLACEMENT, plan.placements),
        (_PUT_REPLY, plan.replies),
    ):
        if rows:
            db.execute(statement, [row | {"conversation": key} for row in rows])
