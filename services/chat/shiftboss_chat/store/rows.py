"""Looks up conversations' rows, and converts rows to protobuf messages."""

from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import Connection, Row, bindparam, select

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.store.packing import unpacked
from shiftboss_chat.store.tables import conversations
from shiftboss_common.errors import NotFound
from shiftboss_common.times import from_micros, from_timestamp, to_micros, to_timestamp

AnyRow = Row[*tuple[Any, ...]]

_CONVERSATION = select(conversations).where(conversations.c.id == bindparam("id"))


def find_conversation(db: Connection, conversation_id: str) -> AnyRow | None:
    return db.execute(_CONVERSATION, {"id": conversation_id}).first()


def require_conversation(db: Connection, conversation_id: str) -> AnyRow:
    row = find_conversation(db, conversation_id)
    if row is None:
        raise no_such_conversation(conversation_id)
    return row


def no_such_conversation(conversation_id: str) -> NotFound:
    return NotFound(
        f'There is no conversation "{conversation_id}"; `shiftboss conversation list` shows'
        " their ids.",
        reason="CONVERSATION_NOT_FOUND",
    )


def conversation_from(row: AnyRow) -> Conversation:
    return Conversation(
        id=row.id,
        title=row.title,
        item_count=row.item_count,
        epoch=row.epoch,
        task=row.task,
        agent=row.agent,
        machine=row.machine,
        directory=row.directory,
        create_time=timestamp(row.create_time),
        update_time=timestamp(row.update_time),
        agent_conversation_id=row.agent_conversation_id,
        parent_conversation_id=row.parent_conversation_id,
        model=row.model,
        input_tokens=row.input_tokens,
        output_tokens=row.output_tokens,
        source_path=row.source_path,
        continued_conversation_id=row.continued_conversation_id,
        workspace=row.workspace,
        has_secrets=row.has_secrets,
    )


def item_from(row: AnyRow) -> Item:
    return unpacked(row.body, row.id, row.seq, row.revision, row.complete, row.create_time)


def timestamp(microseconds: int) -> Timestamp:
    return to_timestamp(from_micros(microseconds))


def micros(instant: Timestamp) -> int:
    return to_micros(from_timestamp(instant))
