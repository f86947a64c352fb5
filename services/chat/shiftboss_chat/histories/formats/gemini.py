"""Gemini CLI's sessions: a document that is rewritten whole, or a log of changes to one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftboss_chat.histories.changes import Change, safe_id
from shiftboss_chat.histories.formats.gemini_messages import (
    ACKNOWLEDGEMENT,
    is_summary,
    put_message,
    put_summary,
    text_of,
)
from shiftboss_chat.histories.formats.thread import Thread, TitleSource
from shiftboss_chat.histories.formats.values import instant, mapping, mappings, string
from shiftboss_chat.histories.readers import BadRecord, Log, Record

AGENT = "gemini"

_MAX_PATH_LENGTH = 4096


class GeminiDocumentFormat:
    def recognises(self, document: Record) -> bool:
        return _is_header(document) and isinstance(document.get("messages"), list)

    def read(self, document: Record, path: Path) -> Iterator[Change]:
        thread = _begin(document, path)
        for index, message in enumerate(mappings(document.get("messages"))):
            put_message(thread, message, index)
        yield from thread.take_changes()


class GeminiLogFormat:
    def recognises(self, first_records: Sequence[Record]) -> bool:
        return any(
            (_is_header(record) and "messages" not in record)
            or "lastUpdated" in mapping(record.get("$set"))
            for record in first_records
        )

    def reader(self, log: Log, state: Record | None) -> "GeminiReader":
        return GeminiReader(log, state or {})


class GeminiReader:
    """Reads a Gemini CLI log.

    The position of a message in a list is its line's offset plus its index, which is always less
    than the next line's offset.
    """

    def __init__(self, log: Log, state: Record) -> None:
        self._log = log
        self._thread = Thread(**state["thread"]) if state.get("thread") else None
        # The id of the last message that the model's own history would hold.
        self._newest: str = state.get("newest", "")

    def state(self) -> Record:
        return {"thread": self._thread.state() if self._thread else None, "newest": self._newest}

    def read(self, record: Record, offset: int) -> list[Change]:
        if self._thread is None:
            self._thread = _begin(record, self._log.path)
        thread = self._thread
        if "$rewindTo" in record:
            if not isinstance(target := record["$rewindTo"], str):
                raise BadRecord("$rewindTo is not a message's id.")
            thread.undo(self._position_of(target))
        elif "$set" in record or _is_header(record):
            if not isinstance(fields := record.get("$set", record), dict):
                raise BadRecord("$set is not an object.")
            thread.set_title(string(fields.get("summary")), TitleSource.AGENT)
            if messages := mappings(fields.get("messages")):
                self._read_list(thread, messages, offset)
        elif "$patch" not in record:  # A patch changes what the model sees, not what was said.
            put_message(thread, record, offset)
            if record.get("type") in ("user", "gemini"):
                self._newest = string(record.get("id"))
        return thread.take_changes()

    def end(self) -> list[Change]:
        return []

    def _read_list(self, thread: Thread, messages: list[Record], offset: int) -> None:
        """Add the new messages of a list that replaces the history. Keep those that it omits."""
        ids = [string(message.get("id")) for message in messages]
        fresh: Sequence[int] = range(len(messages))
        if self._newest and self._newest in ids:
            fresh = range(ids.index(self._newest) + 1, len(messages))
        elif thread.described and (index := _summary_index(messages)) is not None:
            put_summary(thread, messages[index], offset + index)
            fresh = ()  # The turns that a compression keeps are copies under new ids.
        elif thread.described:
            earlier = [message for _, message in self._earlier(b'"type"')]
            known = {string(message.get("id")) for message in earlier}
            said = {text_of(message) for message in earlier} - {""}
            fresh = [i for i in fresh if ids[i] not in known and text_of(messages[i]) not in said]
        for index in fresh:
            put_message(thread, messages[index], offset + index)
        self._newest = ids[-1]

    def _earlier(self, needle: bytes) -> Iterator[tuple[int, Record]]:
        for offset, record in self._log.look_back(needle):
            yield from enumerate(_listed(record) or [record], offset)

    def _position_of(self, message_id: str) -> int:
        """Return a message's position. An unknown id gives 0, which rewinds everything."""
        for offset, record in self._log.look_back(message_id.encode()):
            if record.get("id") == message_id:
                return offset
            listed = _listed(record)
            for index, message in enumerate(listed):
                if message.get("id") == message_id:
                    copied = self._original_position(listed[index:], offset)
                    return offset + index if copied is None else copied
        return 0

    def _original_position(self, copies: list[Record], before: int) -> int | None:
        """Return the position of the message that `copies[0]` is a copy of, if there is one.

        The same text can occur several times, so occurrences are counted from the end.
        """
        text = text_of(copies[0])
        repeats = sum(text_of(copy) == text for copy in copies)
        offsets = {
            string(record.get("id")): offset
            for offset, record in self._log.look_back(b'"type"')
            if offset < before and text and text_of(record) == text
        }
        return sorted(offsets.values())[-repeats:][0] if offsets else None


def _is_header(record: Record) -> bool:
    named = bool(string(record.get("sessionId"))) and "type" not in record
    return named and ("projectHash" in record or "startTime" in record)


def _listed(record: Record) -> list[Record]:
    return mappings(mapping(record.get("$set")).get("messages"))


def _summary_index(messages: list[Record]) -> int | None:
    for index, (message, following) in enumerate(zip(messages, [*messages[1:], {}], strict=True)):
        if is_summary(message) or text_of(following) == ACKNOWLEDGEMENT:
            return index
    return None


def _begin(header: Record, path: Path) -> Thread:
    # If the header is damaged, derive an id from the path: the file's name has only part of the
    # real id.
    own_id = string(header.get("sessionId")) or safe_id(str(path))
    folder = path.parent
    nested = folder.name != "chats" and folder.parent.name == "chats"
    thread = Thread(AGENT, own_id, folder.name if nested else "")
    thread.move_to(0, instant(header.get("startTime")))
    thread.set_title(string(header.get("summary")), TitleSource.AGENT)
    thread.set_directory(_project_root(folder.parent.parent if nested else folder.parent))
    return thread


def _project_root(project: Path) -> str:
    marker = project / ".project_root"
    try:
        if marker.is_symlink() or not marker.is_file():
            return ""
        with marker.open(encoding="utf-8", errors="replace") as file:
            return file.readline(_MAX_PATH_LENGTH).strip()
    except OSError:
        return ""
