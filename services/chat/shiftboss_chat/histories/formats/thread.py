"""Builds the changes for one conversation. All the formats share this code."""

import enum
import hashlib
from dataclasses import dataclass, field, fields
from typing import Literal, TypeVar

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import ORIGIN_PERSON, ORIGIN_TASK, Artifact, Item
from shiftboss.internal.chat.v1.history_pb2 import Reply
from shiftboss_chat.histories.changes import (
    Amend,
    Change,
    Describe,
    Put,
    Undo,
    Unknown,
    conversation_id,
    safe_id,
)
from shiftboss_chat.histories.readers import Record
from shiftboss_common.text.plain import one_line

TITLE_LENGTH = 80
COMPACTED = "The conversation was compacted."
INTERRUPTED = "The turn was interrupted."

# An id is stored several times for each item. With 56 bits, a clash in a conversation of
# 100,000 items has a chance of one in 14 million.
_ID_BYTES = 7
# The records that repeat one reply's usage are close together.
_REPLIES_REMEMBERED = 32

TextKind = Literal["assistant", "reasoning", "plan", "note", "error"]
_Value = TypeVar("_Value")


class TitleSource(enum.IntEnum):
    """From the worst title to the best."""

    NONE = 0
    COMMAND = 1
    PROMPT = 2
    AGENT = 3
    PERSON = 4


def item_id(key: str) -> str:
    if len(key) < 2 * _ID_BYTES:
        return safe_id(key)
    return hashlib.blake2b(key.encode(), digest_size=_ID_BYTES).hexdigest()


def keep_newest(entries: dict[str, _Value], limit: int) -> None:
    while len(entries) > limit:
        del entries[next(iter(entries))]


def artifact(title: str = "", mime_type: str = "", uri: str = "") -> Item:
    """Describe an image or a file. Of a data URI, only the media type is kept."""
    if uri[:5].lower() == "data:":
        mime_type, uri = mime_type or uri[5:105].partition(",")[0].partition(";")[0], ""
    title = title or ("Image" if mime_type.startswith("image/") or not mime_type else "File")
    return Item(artifact=Artifact(title=title, uri=uri, mime_type=mime_type))


@dataclass(slots=True)
class Thread:
    """Collects one conversation's changes until `take_changes` is called.

    A conversation that has no item produces no `Describe`.
    """

    agent: str
    own_id: str
    parent_own_id: str = ""
    directory: str = ""
    model: str = ""
    title: str = ""
    title_source: int = TitleSource.NONE
    input_tokens: int = 0
    output_tokens: int = 0
    counted: dict[str, list[int]] = field(default_factory=dict)
    began: int = 0
    # The time and the position that the next item gets.
    time: int = 0
    position: int = 0
    described: bool = False
    id: str = field(init=False)
    _stale: bool = field(init=False, default=False)
    _changes: list[Change] = field(init=False, default_factory=list)
    _replies: list[Change] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.id = conversation_id(self.agent, self.own_id)

    def state(self) -> Record:
        """Return constructor arguments that restore this thread. Take its changes first."""
        saved = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        return saved | {"counted": dict(self.counted)}

    def take_changes(self) -> list[Change]:
        if self._stale and self.described:
            self._describe()
        changes = self._changes + self._replies if self.described else self._changes
        self._changes, self._replies = [], []
        return changes

    def move_to(self, position: int, time: int) -> None:
        self.position = position
        if time:
            self.time = time
            self.began = self.began or time

    def set_directory(self, directory: str) -> None:
        """Keep only the first directory: it is the project's, and the agent may move later."""
        if directory and not self.directory:
            self.directory, self._stale = directory, True

    def set_model(self, model: str) -> None:
        if model and model != self.model:
            self.model, self._stale = model, True

    def set_title(self, text: str, source: TitleSource) -> None:
        """Set the title, unless the current one has a better source.

        Among prompts, or commands, the first wins. Among explicit titles, the last wins.
        """
        if source < self.title_source or source == self.title_source <= TitleSource.PROMPT:
            return
        if title := one_line(text.lstrip(), TITLE_LENGTH):
            self._stale |= title != self.title
            self.title, self.title_source = title, source

    def count_tokens(self, reply: str, sent: int, written: int, *, copied_as: str = "") -> None:
        """Add a reply's tokens. A reply reported twice counts once, at its largest figures.

        `copied_as` identifies this report among all conversations, if a fork may repeat it.
        """
        had_sent, had_written = self.counted.get(reply, (0, 0))
        sent, written = max(0, sent - had_sent), max(0, written - had_written)
        if not (sent or written):
            return
        self.input_tokens += sent
        self.output_tokens += written
        self.counted[reply] = [had_sent + sent, had_written + written]
        keep_newest(self.counted, _REPLIES_REMEMBERED)
        self._stale = True
        if copied_as:
            digest = hashlib.blake2b(copied_as.encode(), digest_size=8).digest()
            id = int.from_bytes(digest, signed=True)
            self._replies.append(
                Reply(conversation_id=self.id, id=id, input_tokens=sent, output_tokens=written)
            )

    def add_prompt(self, key: str, text: str) -> None:
        if text and not text.isspace():
            self.set_title(text, TitleSource.PROMPT)
            item = Item(origin=ORIGIN_TASK if self.parent_own_id else ORIGIN_PERSON)
            item.user.text = text
            self.put(key, item)

    def add_text(self, key: str, kind: TextKind, text: str) -> None:
        if text and not text.isspace():
            item = Item()
            getattr(item, kind).text = text
            self.put(key, item)

    def put(self, key: str, item: Item, time: int = 0) -> None:
        self._prepare(key, item, time or self.time)
        self._changes.append(Put(self.id, item, self.position))

    def amend(self, key: str, item: Item, time: int = 0) -> None:
        """Merge fields into an item. Omit `time` if the item exists, so it keeps its own."""
        self._prepare(key, item, time)
        self._changes.append(Amend(self.id, item, self.position))

    def undo(self, position: int) -> None:
        if self.described:
            self._changes.append(Undo(self.id, position))

    def unknown(self, kind: object, within: str = "") -> None:
        self._changes.append(unknown(kind, within))

    def _prepare(self, key: str, item: Item, time: int) -> None:
        if not self.described:
            self._describe()
        item.id = item_id(key)
        item.complete = True
        if time:
            stamp = item.create_time
            stamp.seconds, stamp.nanos = time // 1_000_000, time % 1_000_000 * 1000

    def _describe(self) -> None:
        conversation = Conversation(
            id=self.id,
            agent=self.agent,
            agent_conversation_id=self.own_id,
            title=self.title,
            directory=self.directory,
            model=self.model,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
        )
        if self.parent_own_id:
            conversation.parent_conversation_id = conversation_id(self.agent, self.parent_own_id)
        if self.began:
            conversation.create_time.FromMicroseconds(self.began)
        self._changes.append(Describe(conversation))
        self.described, self._stale = True, False


def unknown(kind: object, within: str = "") -> Unknown:
    name = one_line(kind, TITLE_LENGTH) if isinstance(kind, str) else ""
    return Unknown("/".join(filter(None, (within, name or "(no type)"))))
