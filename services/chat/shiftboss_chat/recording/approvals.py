"""Represents each of an agent's approval requests and questions as an item."""

from collections.abc import Set

from sqlalchemy import Connection, select

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite, ItemWrite
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_chat.histories.changes import safe_id
from shiftboss_chat.store.deletion import IS_PRESENT
from shiftboss_chat.store.rows import item_from
from shiftboss_chat.store.tables import conversations, items
from shiftboss_common.contracts.questions import QUESTION, answer_in_words

_STATES = {
    approval_pb2.APPROVAL_STATE_PENDING: item_pb2.APPROVAL_STATE_PENDING,
    approval_pb2.APPROVAL_STATE_APPROVED: item_pb2.APPROVAL_STATE_APPROVED,
    approval_pb2.APPROVAL_STATE_DENIED: item_pb2.APPROVAL_STATE_DENIED,
    approval_pb2.APPROVAL_STATE_WITHDRAWN: item_pb2.APPROVAL_STATE_WITHDRAWN,
}
# The states in which readers are shown the questions.
_WITH_QUESTIONS = (item_pb2.APPROVAL_STATE_PENDING, item_pb2.APPROVAL_STATE_ANSWERED)
_OPEN = (
    select(items, conversations.c.id.label("conversation_id"))
    .join_from(items, conversations)
    .where(items.c.kind == item_pb2.ITEM_KIND_APPROVAL, ~items.c.complete, IS_PRESENT)
)


def item_for(approval: Approval) -> Item:
    state = _STATES.get(approval.state, item_pb2.APPROVAL_STATE_UNSPECIFIED)
    shown = item_pb2.Approval(title=_title(approval), state=state)
    for question in approval.questions:
        shown.questions.add(text=question.text, answer=answer_in_words(question))
    if shown.questions and state == item_pb2.APPROVAL_STATE_APPROVED:
        shown.state = item_pb2.APPROVAL_STATE_ANSWERED
    if approval.kind == QUESTION and shown.state in _WITH_QUESTIONS:
        shown.title = ""  # It only repeats the first question.
    return Item(
        id=f"approval-{safe_id(approval.id)}",
        approval=shown,
        complete=state != item_pb2.APPROVAL_STATE_PENDING,
        create_time=approval.create_time if approval.HasField("create_time") else None,
    )


def closing_writes(db: Connection, pending_ids: Set[str], version: int) -> list[ConversationWrite]:
    """Return writes that close every open request that is not in `pending_ids`.

    Their state becomes unspecified, since the events with their answers are lost.
    """
    changes = []
    for row in db.execute(_OPEN):
        if row.id not in pending_ids:
            item = item_from(row)
            item.approval.state, item.complete = item_pb2.APPROVAL_STATE_UNSPECIFIED, True
            changes.append(
                ConversationWrite(
                    conversation=Conversation(id=row.conversation_id),
                    writes=[ItemWrite(item=item, version=version)],
                )
            )
    return changes


def _title(approval: Approval) -> str:
    """Return a title that includes the whole command.

    A request's own title is cut to one line, and may only describe the command.
    """
    title, command = approval.title, approval.command.strip()
    if command in title:
        return title
    if " ".join(command.split()).startswith(title.removesuffix("…")):
        return command
    return f"{title}\n{command}"
