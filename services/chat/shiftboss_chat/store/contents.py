"""Stores artifacts' content in pieces, within each conversation's limit.

Pieces are shared by a hash that is computed here. A writer must send the bytes even if they are
already stored, so it can neither read nor change another conversation's content by naming a hash.
"""

import hashlib
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, insert, select

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ContentPiece
from shiftboss_chat.store.content_tables import artifact_pieces, pieces
from shiftboss_chat.store.item_writes import check_piece
from shiftboss_common.contracts.artifacts import MAX_CONVERSATION_BYTES, PIECE_BYTES

_REMOVED_PER_STEP = 16
_places = artifact_pieces.c


def add(db: Connection, conversation: int, given: Sequence[ContentPiece]) -> list[str]:
    """Store pieces. Return the ids of the older artifacts that were dropped to make room."""
    for piece in given:
        check_piece(piece)
        _remove(db, _of(conversation, piece.item_id) & (_places.number == piece.number))
        data = piece.data
        sha256 = hashlib.sha256(data).digest()
        key = db.scalar(select(pieces.c.key).where(pieces.c.sha256 == sha256)) or db.scalar(
            insert(pieces).returning(pieces.c.key), {"sha256": sha256, "data": data}
        )
        place = {"conversation": conversation, "item_id": piece.item_id, "number": piece.number}
        db.execute(insert(artifact_pieces), {**place, "piece": key, "size": len(data)})
    dropped = _over_the_limit(db, conversation) if given else []
    for item_id in dropped:
        _remove(db, _of(conversation, item_id))
    return dropped


def set_state(db: Connection, conversation: int, item: Item) -> None:
    """Make an artifact's `content_state` say whether all of its content is here."""
    artifact, own = item.artifact, _of(conversation, item.id)
    if artifact.content_state not in (
        item_pb2.CONTENT_STATE_STORED,
        item_pb2.CONTENT_STATE_DROPPED,
    ):
        return
    # The write may have replaced a longer artifact.
    _remove(db, own & (_places.number * PIECE_BYTES >= artifact.size_bytes))
    if (db.scalar(select(func.sum(_places.size)).where(own)) or 0) == artifact.size_bytes:
        artifact.content_state = item_pb2.CONTENT_STATE_STORED
    else:
        artifact.content_state = item_pb2.CONTENT_STATE_DROPPED
        _remove(db, own)


def read(db: Connection, conversation: int, item_id: str, number: int) -> bytes | None:
    place = _of(conversation, item_id) & (_places.number == number)
    data: bytes | None = db.scalar(select(pieces.c.data).join(artifact_pieces).where(place))
    return data


def remove_some(db: Connection, conversations: Select[int]) -> bool:
    """Remove one batch of these conversations' content. Return whether there was any."""
    some = select(_places.key).where(_places.conversation.in_(conversations))
    return _remove(db, _places.key.in_(some.limit(_REMOVED_PER_STEP)))


def _over_the_limit(db: Connection, conversation: int) -> list[str]:
    """Return the ids of the oldest artifacts that do not fit. Equal pieces count once."""
    own = select(_places.item_id, _places.piece, _places.size).where(
        _places.conversation == conversation
    )
    if db.scalar(select(func.sum(own.subquery().c.size))) <= MAX_CONVERSATION_BYTES:
        return []
    room, counted = MAX_CONVERSATION_BYTES, set()
    over: dict[str, None] = {}
    for row in db.execute(own.order_by(_places.key.desc())):
        if row.piece not in counted:
            room -= row.size
            if room < 0:
                over[row.item_id] = None
            else:
                counted.add(row.piece)
    return list(over)


def _of(conversation: int, item_id: str) -> ColumnElement[bool]:
    return (_places.conversation == conversation) & (_places.item_id == item_id)


def _remove(db: Connection, which: ColumnElement[bool]) -> bool:
    """Remove pieces from their artifacts, and delete those that no other artifact contains."""
    if keys := db.scalars(delete(artifact_pieces).where(which).returning(_places.piece)).all():
        unused = ~exists().where(_places.piece == pieces.c.key)
        db.execute(delete(pieces).where(pieces.c.key.in_(keys), unused))
    return bool(keys)
