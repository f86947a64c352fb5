"""How writes change an item, and which writes are refused. Nothing here touches the database."""

from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.chat.v1.ingest_pb2 import ContentPiece, ItemWrite
from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES, PIECE_BYTES
from shiftboss_common.errors import InvalidArgument

MAX_ITEM_BYTES = 3 << 20
MAX_ID_BYTES = 200  # An item's id has to fit in a page token.
_MAX_CONVERSATION_BYTES = 16 << 10


def check_conversation(conversation: Conversation) -> None:
    _check_id("A conversation", conversation.id)
    if conversation.ByteSize() > _MAX_CONVERSATION_BYTES:
        raise InvalidArgument(
            f'The description of "{conversation.id}" is over {_MAX_CONVERSATION_BYTES >> 10} KiB;'
            " shorten its title."
        )


def check_piece(piece: ContentPiece) -> None:
    _check_id("An item", piece.item_id)
    if not (
        0 <= piece.number * PIECE_BYTES < MAX_ARTIFACT_BYTES and 0 < len(piece.data) <= PIECE_BYTES
    ):
        raise InvalidArgument(
            f'The artifact "{piece.item_id}" cannot have that piece; send at most'
            f" {MAX_ARTIFACT_BYTES >> 20} MiB, in pieces of {PIECE_BYTES >> 10} KiB."
        )


class Draft:
    """One item while a batch of writes is applied to it."""

    def __init__(self, stored: Item | None = None, version: int = 0) -> None:
        self.stored = stored
        self.version = version
        self._first = stored
        self._base = stored
        self._complete = stored is not None and stored.complete
        # Joined once, at the end: a replayed backlog has thousands of appends to one long item.
        self._appended: list[str] = []
        self._size = _body_bytes(stored) if stored else 0

    def apply(self, write: ItemWrite) -> None:
        if self._base is not None and write.version <= self.version:
            return
        if self._base is not None and write.append:
            self._append(self._base, write.item)
        else:
            self._replace(write.item)
        self.version, self._complete = write.version, write.item.complete

    def result(self, now: Timestamp) -> Item:
        """Return the item after the writes, with the `seq` and `revision` that it had before."""
        assert self._base is not None and self._first is not None
        item = Item()
        item.CopyFrom(self._base)
        item.DiscardUnknownFields()
        if addition := "".join(self._appended):
            if item.HasField("tool"):
                item.tool.output += addition
            else:
                getattr(item, str(item.WhichOneof("body"))).text += addition
        first, stored = self._first, self.stored or Item()
        item.create_time.CopyFrom(first.create_time if first.HasField("create_time") else now)
        item.run, item.origin = item.run or first.run, item.origin or first.origin
        item.seq, item.revision = stored.seq, stored.revision
        item.complete, item.truncated = self._complete, False
        return item

    def _replace(self, item: Item) -> None:
        _check_id("An item", item.id)
        if item.WhichOneof("body") is None:
            raise InvalidArgument(f'The item "{item.id}" has no body; give it one.')
        if len(item.run.encode()) > MAX_ID_BYTES:
            raise InvalidArgument(
                f'The run of "{item.id}" is over {MAX_ID_BYTES} bytes; shorten it.'
            )
        self._first = self._first or item
        self._base, self._appended, self._size = item, [], 0
        self._grow(item.id, _body_bytes(item))

    def _append(self, base: Item, item: Item) -> None:
        kind = item.WhichOneof("body")
        if kind is None:
            return
        body = getattr(item, kind)
        addition = body.text if isinstance(body, Text) else item.tool.output
        lost = body.ByteSize() and not (isinstance(body, Text) or kind == "tool")
        if lost or (addition and kind != base.WhichOneof("body")):
            raise InvalidArgument(
                f'Cannot append {kind} to the {base.WhichOneof("body")} item "{item.id}";'
                " replace the item instead."
            )
        if addition:
            self._appended.append(addition)
            self._grow(item.id, len(addition.encode()))

    def _grow(self, item_id: str, added_bytes: int) -> None:
        self._size += added_bytes
        if self._size > MAX_ITEM_BYTES:
            raise InvalidArgument(
                f'The item "{item_id}" would be over {MAX_ITEM_BYTES >> 20} MiB;'
                " split it into several.",
                reason="ITEM_TOO_LARGE",
            )


def _body_bytes(item: Item) -> int:
    return int(getattr(item, str(item.WhichOneof("body"))).ByteSize())


def _check_id(owner: str, given: str) -> None:
    if not 0 < len(given.encode()) <= MAX_ID_BYTES:
        raise InvalidArgument(
            f'{owner} cannot have the id "{given}"; use 1 to {MAX_ID_BYTES} bytes.'
        )
