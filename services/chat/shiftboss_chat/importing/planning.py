"""Turns a batch of entries into a plan. It reads the database, and changes nothing."""

import re
from collections.abc import Iterator
from typing import TypeVar

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.history_pb2 import Begin, Checkpoint, Entry
from shiftboss_chat.histories.changes import safe_id
from shiftboss_chat.importing.merging import Merge, Reading
from shiftboss_chat.importing.plans import Columns, Plan
from shiftboss_chat.importing.snapshot import Snapshot
from shiftboss_chat.store.item_writes import MAX_ID_BYTES
from shiftboss_common.contracts.task_secrets import mask_message
from shiftboss_common.text.masking import TOKENS_ONLY

M = TypeVar("M", Entry, Item)

# The pattern excludes tasks' ids, so an import cannot write to a task's conversation.
_IMPORTED_ID = re.compile(r"(?!task-)\w{1,40}-[\w.:-]{1,150}", re.ASCII)


def plan_batch(snapshot: Snapshot, machine: str, frames: Iterator[bytes]) -> Plan:
    """Return a batch's plan. Raise ValueError or DecodeError if the batch is malformed."""
    planner = _Planner(snapshot, machine)
    for frame in frames:
        entry = Entry.FromString(frame)
        if not entry.HasField("begin"):
            raise ValueError("a change names no source")
        if not planner.take_source(entry.begin, frames):
            return Plan(overtaken=True)
    return planner.plan()


class _Planner:
    def __init__(self, snapshot: Snapshot, machine: str) -> None:
        self._snapshot = snapshot
        self._machine = machine
        self._last_key = snapshot.last_source_key()
        self._sources: dict[tuple[bytes, str], Columns] = {}
        self._merges: dict[str, Merge | None] = {}

    def take_source(self, begin: Begin, frames: Iterator[bytes]) -> bool:
        """Apply a source's changes. Return False if they do not follow its checkpoint."""
        source = self._source(begin)
        if source["version"] != begin.version:
            return False
        path = begin.path.decode(errors="replace")
        reading = Reading(
            source["key"], begin.reading, begin.whole, self._machine, path, begin.write_time
        )
        touched: dict[Merge, None] = {}
        for frame in frames:
            entry = _masked(Entry.FromString(frame), frame)
            if entry.HasField("end"):
                if source["reader_state"] is not None:
                    source["reader_state"] = entry.end.reader_state
                entry.end.ClearField("reader_state")
                source.update(version=begin.version + 1, checkpoint=entry.end.SerializeToString())
                self._finish(reading, entry.end, touched)
                return True
            if merge := self._apply(reading, entry, frames):
                touched[merge] = None
            else:
                source["reader_state"] = None
        raise ValueError("a source has no checkpoint")

    def plan(self) -> Plan:
        merges = filter(None, self._merges.values())
        claimed: set[int] = set()
        return Plan(list(self._sources.values()), [merge.plan(claimed) for merge in merges])

    def _apply(self, reading: Reading, entry: Entry, frames: Iterator[bytes]) -> Merge | None:
        """Return the conversation that the change is for, or None if that is not to be imported."""
        match step := entry.WhichOneof("step"):
            case "describe":
                if merge := self._merge(entry.describe.id):
                    merge.describe(reading, entry.describe)
            case "reply":
                if merge := self._merge(entry.reply.conversation_id):
                    merge.add_reply(reading, entry.reply)
            case "undo":
                if merge := self._merge(entry.undo.conversation_id):
                    merge.undo(reading, entry.undo.position)
            case "put" | "amend":
                place, item = getattr(entry, step), _item_in(next(frames, b""))
                if merge := self._merge(place.conversation_id):
                    merge.put(reading, item, place.position, amend=step == "amend")
            case _:
                raise ValueError("a step is out of place")
        return merge

    def _finish(self, reading: Reading, checkpoint: Checkpoint, touched: dict[Merge, None]) -> None:
        if reading.whole and checkpoint.stamp:
            earlier = self._snapshot.conversations_in(reading.source, reading.number)
            for merge in dict.fromkeys([*touched, *filter(None, map(self._merge, earlier))]):
                merge.undo_missing(reading)

    def _source(self, begin: Begin) -> Columns:
        if (begin.path, begin.part) not in self._sources:
            stored = self._snapshot.source(self._machine, begin.path, begin.part)
            self._last_key += stored is None
            self._sources[begin.path, begin.part] = {
                "key": stored["key"] if stored else self._last_key,
                "machine": self._machine,
                "path": begin.path,
                "part": begin.part,
                "version": stored["version"] if stored else 0,
                "reader_state": "",
            }
        return self._sources[begin.path, begin.part]

    def _merge(self, conversation_id: str) -> Merge | None:
        if conversation_id not in self._merges:
            if not _IMPORTED_ID.fullmatch(conversation_id):
                raise ValueError(f'"{conversation_id}" is no id for an imported conversation')
            unwanted = self._snapshot.is_unwanted(conversation_id)
            merge = None if unwanted else Merge(self._snapshot, conversation_id)
            self._merges[conversation_id] = merge
        return self._merges[conversation_id]


def _masked(message: M, frame: bytes) -> M:
    if TOKENS_ONLY.may_change(frame):
        mask_message(message, TOKENS_ONLY)
    return message


def _item_in(frame: bytes) -> Item:
    item = _masked(Item.FromString(frame), frame)
    if not 0 < len(item.id.encode()) <= MAX_ID_BYTES:
        item.id = safe_id(item.id)
    item.truncated = False
    return item
