"""The changes to conversations that a history format produces from its records, in order.

Each change names its conversation by the id that `conversation_id` returns.
"""

import hashlib
import re
from dataclasses import dataclass

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.history_pb2 import Reply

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
    # Never decreases from one new item of a conversation to the next. `Undo` selects items by it.
    position: int


@dataclass(frozen=True)
class Amend:
    """Merges fields into an earlier item, such as a result into its tool call.

    If the history has no earlier item with this id, the item is added as it is.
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


Change = Describe | Put | Amend | Undo | Reply | Unknown


def amended(known: Item, addition: Item) -> Item:
    """Return `known` with `addition` merged in. This is idempotent, and clears no field."""
    item = Item()
    item.CopyFrom(known)
    kind = addition.WhichOneof("body")
    if kind and kind != known.WhichOneof("body"):
        addition.ClearField(kind)  # Such as the result of a call that is shown as a to-do list.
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
    """Return an imported conversation's id without the agent prefix.

    A task may know the same agent by another name.
    """
    return conversation_id.partition("-")[2]
