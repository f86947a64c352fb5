"""Tracks the agents' conversations that are stored live as tasks', and so are not imported.

They include the subagents of a task that has secrets. A subagent's history can contain the secrets,
which only the task's runner knows, so an import could not mask them.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from shiftboss_chat.histories.changes import own_id_in, safe_id
from shiftboss_chat.store.deletion import clear_items, is_deleted
from shiftboss_chat.store.import_tables import live_conversations
from shiftboss_chat.store.tables import conversations


def _has_own_id(conversation_id: ColumnElement[Any]) -> ColumnElement[bool]:
    return func.substr(conversation_id, func.instr(conversation_id, "-") + 1) == bindparam("own")


_HOLDER = select(live_conversations.c.conversation_id).where(
    live_conversations.c.own_id == bindparam("own")
)
_HOLD = insert(live_conversations).prefix_with("OR IGNORE")
_IMPORTED = select(conversations.c.key, conversations.c.id).where(
    _has_own_id(conversations.c.id), conversations.c.source_path != ""
)
_PARENT = conversations.c.parent_conversation_id
_SUBAGENTS = select(conversations.c.id).where(bindparam("id") == _PARENT)
_HAS_SECRETS = select(conversations.c.has_secrets).where(conversations.c.id == bindparam("id"))
_ADOPT_SUBAGENTS = update(conversations).where(
    _PARENT > "", _has_own_id(_PARENT), ~_PARENT.startswith("task-")
)


def owning_task_conversation(db: Connection, imported_id: str) -> str | None:
    """Return the id of the task's conversation that an imported one would duplicate, if any."""
    return db.execute(_HOLDER, {"own": own_id_in(imported_id)}).scalar()


def owning_conversation_with_secrets(db: Connection, imported_id: str) -> str | None:
    """Like `owning_task_conversation`, but only for a task that has secrets or was deleted."""
    holder = owning_task_conversation(db, imported_id)
    hidden = holder and (is_deleted(db, holder) or db.scalar(_HAS_SECRETS, {"id": holder}))
    return holder if hidden else None


def record_continued(db: Connection, conversation_id: str, agent_conversation_id: str) -> None:
    """Record that a task continues a conversation. The part already imported is kept."""
    db.execute(
        _HOLD, {"own_id": safe_id(agent_conversation_id), "conversation_id": conversation_id}
    )


def record_live(db: Connection, conversation_id: str, agent_conversation_id: str) -> list[str]:
    """Record that a task owns a conversation. Remove imported duplicates, and return their ids."""
    own = {"own": safe_id(agent_conversation_id)}
    if db.execute(_HOLDER, own).first():
        return []
    db.execute(_HOLD, {"own_id": own["own"], "conversation_id": conversation_id})
    db.execute(_ADOPT_SUBAGENTS, {**own, "parent_conversation_id": conversation_id})
    duplicates = [row for row in db.execute(_IMPORTED, own).all() if not is_deleted(db, row.id)]
    for row in duplicates:
        clear_items(db, row.key)
        db.execute(delete(conversations).where(conversations.c.key == row.key))
    removed = [row.id for row in duplicates]
    if db.scalar(_HAS_SECRETS, {"id": conversation_id}):
        for subagent in db.scalars(_SUBAGENTS, {"id": conversation_id}).all():
            removed += record_live(db, conversation_id, own_id_in(subagent))
    return removed
