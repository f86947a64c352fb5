"""Applies a batch of changes to one imported conversation, in memory.

Several files can hold the same conversation: a file that was moved, a backup, or a document that
was continued as a log. Each is a *copy*, and items are matched by id. A copy that contains the
conversation's newest item is *up to date*, and its changes always apply. A copy that is behind
repeats what is already stored, so it can add to an item but never remove or undo anything.
"""

from dataclasses import dataclass, field
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.history_pb2 import Reply
from shiftboss_chat.histories.changes import amended
from shiftboss_chat.importing.plans import ConversationPlan
from shiftboss_chat.importing.replies import COUNTS, Replies
from shiftboss_chat.importing.snapshot import Snapshot
from shiftboss_chat.store.packing import folded_text, item_columns

_TEXTS = ("title", "agent", "directory", "agent_conversation_id", "model")
_MAX_TEXT_CHARACTERS = 1000
# A day inside the years 1 to 9999, so that every time zone can show it.
_SECONDS = range(-62_135_510_400, 253_402_214_400)


@dataclass(frozen=True)
class Reading:
    """One pass over a source, from its start."""

    source: int
    number: int
    whole: bool
    machine: str
    path: str
    write_time: int


@dataclass
class _Copy:
    reading: int
    reach: int  # The highest seq that this copy contains.
    placed: dict[int, int] = field(default_factory=dict)  # The position of each seq in this batch.
    # The stored placements, loaded when first needed.
    earlier: dict[int, tuple[int, int]] | None = None


class Merge:
    def __init__(self, snapshot: Snapshot, conversation_id: str) -> None:
        self._snapshot = snapshot
        self._id = conversation_id
        self._row = row = snapshot.conversation(conversation_id)
        # None if the conversation is new, or has begun a new epoch.
        self._key: int | None = row["key"] if row else None
        self._count: int = row["item_count"] if row else 0
        self._description: dict[str, Any] = {
            name: row[name] if row else type(getattr(Conversation(), name))()
            for name in (*_TEXTS, *COUNTS, "parent_conversation_id", "machine", "source_path")
        }
        self._replies = Replies(snapshot, self._key)
        # The description has the history's own totals, which include what it repeats.
        for name in COUNTS:
            self._description[name] += self._replies.repeated(name)
        self._first: int | None = row["create_time"] if row else None
        self._last: int | None = row["update_time"] if self._count and row else None
        self._parent_id = ""
        self._new_epoch = False
        self._write_time = 0
        self._copies: dict[int, _Copy] = {}
        self._items: dict[str, Item] = {}
        self._ids: dict[int, str] = {}
        self._stored: dict[str, Item] = {}  # The stored versions of the replaced items.

    def describe(self, reading: Reading, given: Conversation) -> None:
        up_to_date = self._is_up_to_date(self._copy(reading))
        for name in _TEXTS:
            if (text := getattr(given, name)) and (up_to_date or not self._description[name]):
                self._description[name] = text[:_MAX_TEXT_CHARACTERS]
        for name in COUNTS:
            if (count := getattr(given, name)) > (0 if up_to_date else self._description[name]):
                self._description[name] = count
        if given.parent_conversation_id not in ("", self._id):
            self._parent_id = given.parent_conversation_id[:_MAX_TEXT_CHARACTERS]
        if (began := _micros(given.create_time)) is not None:
            self._lower_start_time(began)

    def put(self, reading: Reading, item: Item, position: int, *, amend: bool) -> None:
        copy = self._copy(reading)
        known = self._find(item.id)
        if known is None:
            if item.WhichOneof("body") is None:
                return
            self._add(item)
        else:
            if amend or item.WhichOneof("body") is None:
                item = amended(known, item)
            item.seq, item.revision = known.seq, known.revision
            item.create_time.CopyFrom(known.create_time)
            if self._is_up_to_date(copy):
                self._replace(known, item)
            else:
                item.undone = known.undone
                if item.ByteSize() > known.ByteSize():
                    self._replace(known, item)
        copy.placed.setdefault(item.seq, position)
        copy.reach = max(copy.reach, item.seq)
        if self._is_up_to_date(copy):
            self._description.update(machine=reading.machine, source_path=reading.path)

    def add_reply(self, reading: Reading, reply: Reply) -> None:
        self._copy(reading)  # It may begin an epoch.
        self._replies.add(reply)

    def undo(self, reading: Reading, position: int) -> None:
        if self._is_up_to_date(self._copy(reading)):
            for seq, (number, placed) in self._placements(reading).items():
                if number == reading.number and placed >= position:
                    self._mark_undone(seq)

    def undo_missing(self, reading: Reading) -> None:
        """Mark as undone the items that an earlier reading had and this one lacks.

        That is how a rewind appears in a source that is rewritten whole.
        """
        if self._is_up_to_date(self._copy(reading)):
            for seq, (number, _) in self._placements(reading).items():
                if number != reading.number:
                    self._mark_undone(seq)

    def plan(self, claimed_replies: set[int]) -> ConversationPlan:
        row = self._row
        revision = row["revision"] + self._new_epoch if row else 0
        changed = [
            item
            for item in map(self._items.pop, [self._ids[seq] for seq in sorted(self._ids)])
            if not item.revision or self._stored.pop(item.id, item) != item
        ]
        replaced = [item.revision for item in changed if item.revision]
        for item in changed:
            item.revision = revision = revision + 1
        first = self._write_time if self._first is None else self._first
        columns = self._description | {
            "item_count": self._count,
            "revision": revision,
            "create_time": first,
            "update_time": first if self._last is None else self._last,
        }
        replies = self._replies.settle(claimed_replies)
        for name in COUNTS:
            columns[name] = max(0, columns[name] - self._replies.repeated(name))
        shown = (*_TEXTS, *COUNTS, "revision")
        return ConversationPlan(
            id=self._id,
            basis=(row["key"], row["revision"]) if row else None,
            parent_id=self._parent_id,
            new_epoch=self._new_epoch,
            changed=row is None or any(columns[name] != row[name] for name in shown),
            columns=columns,
            items=[item_columns(item) for item in changed],
            folded_texts=[folded_text(item) for item in changed],
            replaced_revisions=replaced,
            copies=[
                {"source": source, "reading": copy.reading, "reach": copy.reach}
                for source, copy in self._copies.items()
            ],
            placements=[
                {"source": source, "reading": copy.reading, "seq": seq, "position": position}
                for source, copy in self._copies.items()
                for seq, position in copy.placed.items()
            ],
            replies=replies,
        )

    def _copy(self, reading: Reading) -> _Copy:
        self._write_time = reading.write_time
        if not self._description["source_path"]:
            self._description.update(machine=reading.machine, source_path=reading.path)
        copy = self._copies.get(reading.source)
        if copy is None:
            row = self._snapshot.copy(self._key, reading.source) if self._key else None
            copy = _Copy(*row) if row else _Copy(reading.number, reach=0)
        if copy.reading != reading.number:
            if not reading.whole and self._is_up_to_date(copy):
                self._start_epoch()
            copy = _Copy(reading.number, copy.reach if reading.whole else 0)
        self._copies[reading.source] = copy
        return copy

    def _is_up_to_date(self, copy: _Copy) -> bool:
        return copy.reach >= self._count

    def _start_epoch(self) -> None:
        self._new_epoch = self._row is not None
        self._key = self._first = self._last = None
        self._count = 0
        self._replies.clear()
        self._description.update(dict.fromkeys(COUNTS, 0), title="", model="")
        for held in (self._copies, self._items, self._ids, self._stored):
            held.clear()

    def _placements(self, reading: Reading) -> dict[int, tuple[int, int]]:
        copy = self._copy(reading)
        if copy.earlier is None:
            copy.earlier = self._snapshot.placements(self._key, reading.source) if self._key else {}
        for seq, position in copy.placed.items():
            if copy.earlier.get(seq, (None,))[0] != reading.number:
                copy.earlier[seq] = reading.number, position
        return copy.earlier

    def _find(self, item_id: str) -> Item | None:
        if item_id in self._items or self._key is None:
            return self._items.get(item_id)
        return self._snapshot.item(self._key, item_id)

    def _add(self, item: Item) -> None:
        # An item without a time gets the latest time so far.
        times = (_micros(item.create_time), self._last, self._first, self._write_time)
        time = next(each for each in times if each is not None)
        item.create_time.FromMicroseconds(time)
        self._lower_start_time(time)
        self._last = time if self._last is None else max(self._last, time)
        self._count += 1
        item.seq, item.revision = self._count, 0
        self._items[item.id], self._ids[item.seq] = item, item.id

    def _replace(self, known: Item, item: Item) -> None:
        if item != known:
            if known.revision:
                self._stored.setdefault(item.id, known)
            self._items[item.id], self._ids[item.seq] = item, item.id

    def _mark_undone(self, seq: int) -> None:
        known = self._items[self._ids[seq]] if seq in self._ids else None
        if known is None and self._key:
            known = self._snapshot.item_at(self._key, seq)
        if known is not None and not known.undone:
            self._replace(known, amended(known, Item(undone=True)))

    def _lower_start_time(self, time: int) -> None:
        self._first = time if self._first is None else min(self._first, time)


def _micros(time: Timestamp) -> int | None:
    """Return a time in microseconds, or None if it is unset or out of range."""
    if not time.seconds or time.seconds not in _SECONDS:
        return None
    return time.seconds * 1_000_000 + time.nanos % 1_000_000_000 // 1000
