"""A reference implementation that applies a format's changes, and checks their contract."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.internal.chat.v1.history_pb2 import Reply
from shiftboss_chat.histories.changes import Amend, Describe, Undo, Unknown
from shiftboss_chat.histories.formats import DATABASE_FORMATS, DOCUMENT_FORMATS, LOG_FORMATS
from shiftboss_chat.histories.readers import BadRecord, Log, Skipped
from shiftboss_common.contracts.item_text import readable_text

NOWHERE = Path("/nonexistent/history.jsonl")


@dataclass
class Told:
    about: Conversation = field(default_factory=Conversation)
    by_id: dict = field(default_factory=dict)
    positions: dict = field(default_factory=dict)

    @property
    def items(self):
        return list(self.by_id.values())

    @property
    def lines(self):
        """Each item as "kind: text", with a "~" before one that is undone."""
        return [
            f"{'~' * item.undone}{item.WhichOneof('body')}: {readable_text(item)}"
            for item in self.items
        ]

    @property
    def tokens(self):
        return self.about.input_tokens, self.about.output_tokens


class Replay:
    def __init__(self, changes):
        self.conversations, self.unknown, self.skipped = {}, [], []
        for change in changes:
            self._apply(change)

    @property
    def only(self):
        (told,) = self.conversations.values()
        return told

    def _apply(self, change):
        match change:
            case Unknown():
                self.unknown.append(change.type)
            case Skipped():
                self.skipped.append(change.reason)
            case Describe(about):
                self.conversations.setdefault(about.id, Told()).about.MergeFrom(about)
            case Reply():
                assert change.conversation_id in self.conversations
            case Undo():
                told = self.conversations[change.conversation_id]
                for item in told.items:
                    item.undone |= told.positions[item.id] >= change.position
            case _:
                self._put(self.conversations[change.conversation_id], change)

    def _put(self, told, change):
        item = type(change.item)()
        assert change.item.complete and re.fullmatch(r"[\w.:-]{1,32}", change.item.id)
        if change.item.id not in told.by_id:
            assert change.position >= max(told.positions.values(), default=0)
            told.positions[change.item.id] = change.position
        elif isinstance(change, Amend):
            item.CopyFrom(told.by_id[change.item.id])
        item.MergeFrom(change.item)
        told.by_id[item.id] = item


def log_changes(log_format, records, path=NOWHERE, stop_at=()):
    """Read the records, with a new reader from the saved state before each line in `stop_at`."""
    earlier, changes, offset = [], [], 0

    def look_back(needle):
        return ((at, json.loads(line)) for at, line in earlier if needle in line)

    log = Log(path, look_back)
    reader = log_format.reader(log, None)
    for number, record in enumerate(records):
        if number in stop_at:
            reader = log_format.reader(log, json.loads(json.dumps(reader.state())))
        line = json.dumps(record, ensure_ascii=False).encode() + b"\n"
        try:
            changes += reader.read(json.loads(line), offset)
        except BadRecord as error:
            changes.append(Skipped(str(error)))
        earlier.append((offset, line))
        offset += len(line)
    return changes + reader.end(), reader.state()


def format_of(records):
    (log_format,) = (each for each in LOG_FORMATS if each.recognises(records))
    return log_format


def read_log(records, path=NOWHERE):
    changes, _ = log_changes(format_of(records), records, path)
    # Each table case also tests resuming from the saved state.
    assert log_changes(format_of(records), records, path, range(len(records)))[0] == changes
    return Replay(changes)


def read_document(document, path=NOWHERE):
    (document_format,) = (each for each in DOCUMENT_FORMATS if each.recognises(document))
    return Replay(document_format.read(document, path))


def read_database(db):
    (database_format,) = (each for each in DATABASE_FORMATS if each.recognises(db))
    own_ids = database_format.versions(db)
    return Replay(change for own_id in own_ids for change in database_format.read(db, own_id))
