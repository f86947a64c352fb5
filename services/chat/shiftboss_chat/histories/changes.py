"""What a history format makes of its records: changes to conversations, in order.

Each names its conversation by the id from `conversation_id`.
"""

import hashlib
import re
from dataclasses import dataclass

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item

_PLAIN_ID = re.compile(r"[\w.:-]{1,120}", re.ASCII)


@dataclass(frozen=True)
class Describe:
    """Sets the fields that `conversation` has, and leaves the rest. Token counts are totals.

    The first change of a conversation is always one of these.
    """

    conversation: Conversation


@dataclass(frozen=True)
class Put:
    """Adds an item at the end, or replaces the one with its id, which keeps its place."""

    conversation_id: str
    item: Item
    # Never falls from one new item of a conversation to the next. `Undo` goes by it.
    position: int


@dataclass(frozen=True)
class Amend:
    """Merges fields into an earlier item, such as a result into its tool call.

    If the history never had that item, this one is put as it is.
    """

    conversation_id: str
    item: Item
    position: int


@dataclass(frozen=True)
class Undo:
    """Marks as undone every item so far that was first put at this position or a later one."""

    conversation_id: str
    position: int


@dataclass(frozen=True)
class Unknown:
    """A record or a block of a type that the format does not know. It is counted and reported."""

    type: str


Change = Describe | Put | Amend | Undo | Unknown


def amended(known: Item, addition: Item) -> Item:
    """Merge so that doing it twice is the same as once, and nothing that is there is lost."""
    item = Item()
    item.CopyFrom(known)
    kind = addition.WhichOneof("body")
    if kind and kind != known.WhichOneof("body"):
        addition.ClearField(kind)  # Such as the receipt for a call that is shown as a to-do list.
    elif kind:
        for described, _ in getattr(addition, kind).ListFields():
            if described.is_repeated:
                getattr(item, kind).ClearField(described.name)
    item.MergeFrom(addition)
    return item


def safe_id(own_id: str) -> str:
    """Return an agent's id for something, or a digest if it is unfit for a URL or too long."""
    if _PLAIN_ID.fullmatch(own_id):
        return own_id
    return hashlib.blake2b(own_id.encode(errors="replace"), digest_size=16).hexdigest()


def conversation_id(agent: str, own_id: str) -> str:
    return f"{agent}-{safe_id(own_id)}"


def own_id_in(conversation_id: str) -> str:
    """Return an imported conversation's id without its agent, which a task may call otherwise."""
    return conversation_id.partition("-")[2]
