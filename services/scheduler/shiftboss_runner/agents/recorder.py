"""Turns an agent's stream of updates into items: one for each message and each tool call."""

from dataclasses import dataclass, field
from typing import Literal

from acp import schema

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Artifact, Item, Text, Todo
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss_common.text.units import KIB
from shiftboss_runner.agents import screenshots
from shiftboss_runner.agents.capped_log import CappedLog
from shiftboss_runner.agents.returned_files import ReturnedFile, file_in
from shiftboss_runner.agents.steps import Steps
from shiftboss_runner.agents.tool_calls import Report, ToolCallState, shortened
from shiftboss_runner.runs import sandboxing
from shiftboss_runner.runs.run import LAST_MESSAGE_CHARACTERS, Run

_Chunk = schema.AgentMessageChunk | schema.AgentThoughtChunk
_Kind = Literal["assistant", "reasoning"]

_ITEM_CHARACTERS = 200_000  # At four bytes each, still under 1 MiB.
_WHOLE_MESSAGE_CHARACTERS = 40_000  # More than a request to approve a plan can hold.
_MAX_TODOS = 500
_MAX_FILES_OF_A_CALL = 100
_MAX_LABEL_BYTES = 2 * KIB
_FINISHED_CALLS_KEPT = 20
# An unfinished call is stored whole each time, so a long one is stored less often.
_CALL_BYTES_PER_FLUSH = 8 * KIB
_TODO_STATUSES = {
    "pending": item_pb2.TODO_STATUS_PENDING,
    "in_progress": item_pb2.TODO_STATUS_IN_PROGRESS,
    "completed": item_pb2.TODO_STATUS_COMPLETED,
}


@dataclass
class _Message:
    item: Item
    kind: _Kind
    message_id: str | None
    length: int = 0
    unsent: list[str] = field(default_factory=list)


@dataclass
class _Call:
    item: Item
    gathered: ToolCallState
    changed: bool = False
    flushes_to_skip: int = 0
    followed_by_message: bool = False  # Or by the end of the turn.
    abandoned: bool = False


class Recorder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._log = CappedLog(run)
        self._masker = run.spool.masker
        self._masking = self._masker.stream()  # For the message that is being written.
        self._message: _Message | None = None
        self._calls: dict[str, _Call] = {}
        self._todos: Item | None = None
        self._writes: list[ItemWrite] = []
        self._finished_outputs: list[str] = []
        self.steps = Steps()
        self.item_count = 0
        self.last_message = ""  # The end of the last message.
        # Its start, which is the whole of all but the longest messages.
        self.whole_last_message = ""

    @property
    def tool_running(self) -> bool:
        """Whether a tool call is in progress.

        An agent may never report a call's end, so calls that it has moved on from do not count.
        """
        return any(not (c.abandoned or c.gathered.finished) for c in self._calls.values())

    def add(self, item: Item, content: bytes | None = None) -> None:
        """Store a complete item from outside the agent's stream, in order with its items."""
        self._add_whole(item, content)
        self.flush()

    def end_turn(self) -> None:
        self._end_message()
        for call in self._calls.values():
            call.followed_by_message = call.abandoned = True

    def take(self, update: object) -> None:
        match update:
            case schema.AgentMessageChunk():
                self._take_chunk("assistant", update)
            case schema.AgentThoughtChunk():
                self._take_chunk("reasoning", update)
            case schema.ToolCallStart() | schema.ToolCallProgress() | schema.ToolCallUpdate():
                self._take_call(update)
            case schema.AgentPlanUpdate():
                self._take_todos(update.entries)

    def flush(self) -> None:
        self._write_message(complete=False)
        for call in self._calls.values():
            call.flushes_to_skip -= 1
            if call.changed and call.flushes_to_skip < 0:
                self._write_call(call, complete=False)
        writes, self._writes = self._writes, []
        self.steps.take(writes)
        self._log.add(writes)
        while self._finished_outputs:  # Only now, so that a note follows its call.
            output = self._finished_outputs.pop(0)
            sandboxing.record_blocked_paths(self._run, self._run.spool.folder, output)

    def close(self) -> None:
        """Mark every item complete, since nothing more will come."""
        self._end_message()
        for call in self._calls.values():
            if not call.gathered.finished:
                call.gathered.end_output()
                self._write_call(call, complete=True)
        if self._todos:
            self._todos.complete = True
            self._writes.append(ItemWrite(item=self._todos))
        self.flush()
        self._log.close()

    def _add_whole(self, item: Item, content: bytes | None) -> None:
        write = ItemWrite(item=self._begin_item())
        write.item.MergeFrom(item)
        write.item.complete = True
        if content is not None:
            self._run.spool.contents.add(write.item, content)
        self._writes.append(write)

    def _begin_item(self) -> Item:
        self._end_message()
        return self._new_item()

    def _new_item(self) -> Item:
        self.item_count += 1
        return self._run.new_item(str(self.item_count))

    def _take_chunk(self, kind: _Kind, chunk: _Chunk) -> None:
        if not isinstance(chunk.content, schema.TextContentBlock):
            self._add_file(file_in(chunk.content.model_dump(by_alias=True)))
            return
        if not chunk.content.text:
            return
        message = self._message
        if not (message and (message.kind, message.message_id) == (kind, chunk.message_id)):
            self._end_message()
            message = self._begin_message(kind, chunk.message_id)
            if kind == "assistant":
                self.last_message = self.whole_last_message = ""
        self._extend(message, self._masking.feed_text(chunk.content.text))

    def _begin_message(self, kind: _Kind, message_id: str | None) -> _Message:
        self._message = _Message(self._new_item(), kind, message_id)
        for call in self._calls.values():
            call.followed_by_message = True
        return self._message

    def _extend(self, message: _Message, text: str) -> None:
        for start in range(0, len(text), _ITEM_CHARACTERS):
            piece = text[start : start + _ITEM_CHARACTERS]
            if message.length + len(piece) > _ITEM_CHARACTERS:
                self._write_message(complete=True)
                message = self._begin_message(message.kind, message.message_id)
            message.length += len(piece)
            message.unsent.append(piece)
            if message.kind == "assistant":
                self._remember(piece)

    def _end_message(self) -> None:
        if self._message:
            self._extend(self._message, self._masking.flush_text())
            self._write_message(complete=True)

    def _remember(self, piece: str) -> None:
        self.last_message = (self.last_message + piece)[-LAST_MESSAGE_CHARACTERS:]
        self.whole_last_message += piece[: _WHOLE_MESSAGE_CHARACTERS - len(self.whole_last_message)]

    def _write_message(self, *, complete: bool) -> None:
        message = self._message
        if message and (message.unsent or complete):
            write = ItemWrite(item=message.item, append=True)
            getattr(write.item, message.kind).text = "".join(message.unsent)
            write.item.complete = complete
            self._writes.append(write)
            message.unsent.clear()
        if complete:
            self._message = None

    def _take_call(self, report: Report) -> None:
        call = self._calls.get(report.tool_call_id)
        if is_new := call is None:
            finished = [id for id, other in self._calls.items() if other.gathered.finished]
            for id in finished[:-_FINISHED_CALLS_KEPT]:  # Keep a few, in case of a late update.
                del self._calls[id]
            # An open call counts as abandoned only after both a message and a new call: a message
            # alone may describe a running call, and calls may run in parallel.
            for other in self._calls.values():
                other.abandoned = other.followed_by_message
        call = call or _Call(self._begin_item(), ToolCallState(self._masker))
        self._calls[report.tool_call_id] = call
        call.gathered.take(report)
        call.changed, call.followed_by_message, call.abandoned = True, False, False
        # Write a new call at once, to fix its position in the conversation.
        if is_new or call.gathered.finished:
            self._write_call(call, complete=call.gathered.finished)

    def _write_call(self, call: _Call, *, complete: bool) -> None:
        write = ItemWrite(item=call.item)
        write.item.tool.CopyFrom(call.gathered.body())
        write.item.complete = complete
        self._writes.append(write)
        if complete:
            self._finished_outputs.append(write.item.tool.output)
            self._add_files_of(call, write.item.tool.output)
        call.changed = False
        call.flushes_to_skip = write.ByteSize() // _CALL_BYTES_PER_FLUSH

    def _take_todos(self, entries: list[schema.PlanEntry]) -> None:
        self._todos = self._todos or self._begin_item()
        self._todos.todos.Clear()
        self._todos.todos.entries.extend(
            Todo(text=self._label(e.content), status=_TODO_STATUSES[e.status])
            for e in entries[:_MAX_TODOS]
        )
        self._writes.append(ItemWrite(item=self._todos))

    def _label(self, text: str) -> str:
        return shortened(self._masker.mask(text), _MAX_LABEL_BYTES)

    def _add_file(self, file: ReturnedFile) -> None:
        title, uri, mime_type = map(self._label, (file.title, file.uri, file.mime_type))
        artifact = Artifact(title=title, uri=uri, mime_type=mime_type)
        self._add_whole(Item(artifact=artifact), file.content)

    def _add_files_of(self, call: _Call, output: str) -> None:
        files = call.gathered.take_files()
        spool = self._run.spool
        if spool.assignment.HasField("desktop") and (copy := screenshots.take_copy(spool, output)):
            files = files or [copy]
        for file in files[:_MAX_FILES_OF_A_CALL]:
            self._add_file(file)
        if len(files) > _MAX_FILES_OF_A_CALL:
            note = (
                f"The tool returned {len(files)} files; the first {_MAX_FILES_OF_A_CALL} are kept."
            )
            self._add_whole(Item(note=Text(text=note)), None)
