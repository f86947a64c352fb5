"""Redacts a deleted task's text from an orchestrator's prompts, and from replies that quote it."""

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import Connection, insert, select

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import ITEM_KIND_ASSISTANT, ITEM_KIND_USER
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite
from shiftboss_chat.store import writing
from shiftboss_chat.store.rows import find_conversation, item_from
from shiftboss_chat.store.tables import erasures, items
from shiftboss_common.text.quoting import without_task


def redact_task(db: Connection, conversation_id: str, task_id: str) -> set[str]:
    """Redact a task. Return the conversation's id if it changed; the caller wakes the eraser."""
    if (conversation := find_conversation(db, conversation_id)) is None:
        return set()
    change = ConversationWrite(conversation=Conversation(id=conversation_id))
    said = items.c.kind.in_([ITEM_KIND_USER, ITEM_KIND_ASSISTANT])
    for row in db.execute(select(items).where(items.c.conversation == conversation.key, said)):
        item = item_from(row)
        body = item.user if item.HasField("user") else item.assistant
        if (text := without_task(body.text, task_id)) != body.text:
            body.text = text
            change.writes.add(item=item, version=row.version + 1)
    if not change.writes:
        return set()
    writing.store(db, change, Timestamp(), describe=False)
    # No conversation has a negative key, so this erasure only clears the replaced text's copies.
    db.execute(insert(erasures).prefix_with("OR IGNORE"), {"conversation": -int(task_id)})
    return {conversation_id}
