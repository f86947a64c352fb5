"""Reads a run's spool as writes for the chat service: the prompt, the output, then the log."""

import os
from dataclasses import dataclass, replace

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.chat.v1.ingest_pb2 import ContentPiece, ConversationWrite, ItemWrite
from shiftboss_common.contracts.artifacts import PIECE_BYTES
from shiftboss_common.contracts.origins import origin_of
from shiftboss_runner.connection.status import StreamStatus
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.keeper import contract
from shiftboss_runner.output.chunks import LONGEST_BYTES, chunks
from shiftboss_runner.output.spool import Spool

_BATCH_BYTES = 1 << 20
_OUTPUT_BATCH_BYTES = LONGEST_BYTES + (64 << 10)


@dataclass(frozen=True)
class Cursor:
    """How much of a spool chat has acknowledged. A crash resets it, and chat skips duplicates."""

    prompt_sent: bool = False
    open_chunk: int = 0  # Where the output's unfinished item starts.
    output_sent: int = 0
    log_sent: int = 0
    pieces_sent: int = 0  # Of the artifact that is next in the log.
    artifacts_sent: tuple[str, ...] = ()  # The ids of those in the last batch.


class Feed:
    def __init__(self, spool: Spool, contact: StreamStatus | None = None) -> None:
        self._contact = contact or StreamStatus()
        self._spool = spool
        self._task = spool.assignment.task
        self._output = spool.folder / contract.OUTPUT
        self.cursor = Cursor()
        self.output_final = False

    @property
    def behind(self) -> bool:
        """Whether chat lacks something that only this spool has."""
        return self._output_behind() or self.cursor.log_sent < self._spool.items.size

    def next_batch(self) -> tuple[ConversationWrite, Cursor] | None:
        """Return the next writes, and the cursor to set once they are acknowledged."""
        for item_id in self.cursor.artifacts_sent:
            self._spool.contents.discard(item_id)
        cursor, task = replace(self.cursor, prompt_sent=True, artifacts_sent=()), self._task
        pieces: list[ContentPiece] = []
        writes = [] if self.cursor.prompt_sent else [self._prompt()]
        if self._output_behind():
            more, cursor = self._read_output(cursor)
        elif cursor.log_sent < self._spool.items.size and not writes:
            more, pieces, cursor = self._read_log(cursor)
        else:
            more = []
        if not (writes or more or pieces):
            return None
        conversation = Conversation(
            id=task.conversation_id,
            title=task.title,
            task=task.id,
            agent=task.agent,
            directory=task.directory,
            create_time=task.create_time,
        )
        given = self._spool.assignment
        write = ConversationWrite(
            conversation=conversation,
            run=given.run,
            ticket=given.ticket,
            writes=writes + more,
            pieces=pieces,
        )
        return write, cursor

    def _prompt(self) -> ItemWrite:
        # The chat service makes the same item from the scheduler's events. Whichever is first wins.
        return ItemWrite(
            item=Item(
                id="prompt",
                user=Text(text=self._spool.masker.mask(self._task.prompt)),
                origin=origin_of(self._task.creator),
                complete=True,
                create_time=self._task.create_time,
            )
        )

    def _read_log(self, cursor: Cursor) -> tuple[list[ItemWrite], list[ContentPiece], Cursor]:
        """Read a batch. An artifact's write waits for the batch that has its last piece."""
        writes, pieces, artifacts = [], [], []
        offset, number, room = cursor.log_sent, cursor.pieces_sent, PIECE_BYTES
        for write in self._spool.items.read(offset, _BATCH_BYTES)[0]:
            if size := write.item.artifact.size_bytes:
                if data := self._spool.contents.piece(write.item.id, number):
                    pieces.append(ContentPiece(item_id=write.item.id, number=number, data=data))
                    number, room = number + 1, room - len(data)
                    if number * PIECE_BYTES < size:
                        break
                artifacts.append(write.item.id)
            writes.append(write)
            offset, number = write.version, 0
            if room <= 0:
                break
        after = replace(cursor, log_sent=offset, pieces_sent=number, artifacts_sent=(*artifacts,))
        return writes, pieces, after

    def _output_behind(self) -> bool:
        if self._task.agent != SHELL:
            return False  # An agent's output file holds only its standard error.
        try:
            size = self._output.stat().st_size
        except FileNotFoundError:
            return False
        return size > (self.cursor.open_chunk if self.output_final else self.cursor.output_sent)

    def _read_output(self, cursor: Cursor) -> tuple[list[ItemWrite], Cursor]:
        base, run = cursor.open_chunk, self._spool.assignment.run
        with self._output.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(base)
            data = file.read(_OUTPUT_BATCH_BYTES)
        at_end = base + len(data) >= status.st_size
        writes = []
        for chunk in chunks(data, final=self.output_final and at_end):
            if not (chunk.complete or at_end):
                break
            item = Item(
                id=f"{run}.output.{base + chunk.start}",
                run=run,
                command_output=Text(text=chunk.text),
                complete=chunk.complete,
            )
            item.create_time.FromNanoseconds(status.st_mtime_ns)
            item.create_time.seconds += round(self._contact.clock_correction.total_seconds())
            # A complete chunk can be shorter than its last partial version, and must still replace
            # it.
            version = LONGEST_BYTES + 1 if chunk.complete else chunk.end - chunk.start
            writes.append(ItemWrite(item=item, version=version))
            open_chunk = base + (chunk.end if chunk.complete else chunk.start)
            cursor = replace(cursor, open_chunk=open_chunk, output_sent=base + chunk.end)
        return writes, cursor
