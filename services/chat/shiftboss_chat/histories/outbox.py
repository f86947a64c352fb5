"""Sends changes to the server in batches. One batch uploads while the next is being read."""

import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from shiftboss.internal.chat.v1.history_pb2 import (
    Begin,
    Checkpoint,
    CommitBatchRequest,
    Entry,
    Place,
    Receipt,
    Reply,
)
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories.changes import Amend, Describe, Put, Undo
from shiftboss_chat.histories.frames import framed
from shiftboss_chat.histories.tally import Tally

# A batch is one transaction on the server, and live writes have to wait for it.
BATCH_BYTES = 2 << 20
BATCH_ENTRIES = 2000
_PIECE_BYTES = 1 << 20
_COMMIT_SECONDS = 600


class Overtaken(Exception):
    """Another importer advanced a source's checkpoint, so the uncommitted changes are invalid."""


def encode(change: Describe | Put | Amend | Undo | Reply) -> list[bytes]:
    """Return a change as frames. A value that does not fit its field is a ValueError."""
    if isinstance(change, Describe):
        return [*framed(Entry(describe=change.conversation).SerializeToString())]
    if isinstance(change, Reply):
        return [*framed(Entry(reply=change).SerializeToString())]
    place = Place(conversation_id=change.conversation_id, position=change.position)
    if isinstance(change, Undo):
        return [*framed(Entry(undo=place).SerializeToString())]
    entry = Entry(put=place) if isinstance(change, Put) else Entry(amend=place)
    return [*framed(entry.SerializeToString()), *framed(change.item.SerializeToString())]


class Outbox:
    def __init__(self, server: HistoryServiceStub, machine: str, tally: Tally) -> None:
        self._server = server
        self._machine = machine
        self._tally = tally
        self._parts: list[bytes] = []
        self._size = self._entries = 0
        self._source = Begin()
        self._begun_at = 0
        self._uploader = ThreadPoolExecutor(1, "import")
        self._in_flight: Future[Receipt] | None = None

    def begin(self, source: Begin) -> None:
        """Start a source's changes. They are sent only after `end` adds their checkpoint."""
        self._source, self._begun_at = source, len(self._parts)
        self.add([*framed(Entry(begin=source).SerializeToString())])

    def add(self, encoded: list[bytes]) -> None:
        self._parts += encoded
        self._size += len(encoded[-1])
        self._entries += 1

    @property
    def full(self) -> bool:
        return self._size >= BATCH_BYTES or self._entries >= BATCH_ENTRIES

    def end(self, checkpoint: Checkpoint) -> None:
        self.add([*framed(Entry(end=checkpoint).SerializeToString())])
        self._source.version += 1
        self._begun_at = len(self._parts)
        if self.full:
            self._send()

    def cut(self, checkpoint: Checkpoint) -> None:
        """End the batch in the middle of a source, and continue that source in the next batch."""
        self.end(checkpoint)
        self.begin(self._source)

    def abandon(self) -> None:
        """Forget the changes that have no checkpoint yet."""
        del self._parts[self._begun_at :]

    def drain(self) -> None:
        self._send()
        self._await_receipt()

    def close(self) -> None:
        self._uploader.shutdown(wait=False)

    def _send(self) -> None:
        self._await_receipt()
        parts, size = self._parts, self._size
        self._parts, self._size, self._entries, self._begun_at = [], 0, 0, 0
        if parts:
            self._in_flight = self._uploader.submit(
                self._server.CommitBatch, self._pieces(parts), timeout=_COMMIT_SECONDS
            )
        if size > 4 * BATCH_BYTES:
            self._await_receipt()  # Two very long items at once would double the memory.

    def _await_receipt(self) -> None:
        if self._in_flight is not None:
            receipt, self._in_flight = self._in_flight.result(), None
            if receipt.overtaken:
                raise Overtaken
            self._tally.stored(receipt)

    def _pieces(self, parts: list[bytes]) -> Iterator[CommitBatchRequest]:
        joined = io.BytesIO(b"".join(parts))
        parts.clear()
        while data := joined.read(_PIECE_BYTES):
            yield CommitBatchRequest(machine=self._machine, data=data)
