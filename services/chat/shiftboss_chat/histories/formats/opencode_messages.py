"""OpenCode's sessions, messages and parts, which are the same in all of its stores."""

import re
from collections.abc import Iterable, Iterator

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.histories.changes import Change
from shiftboss_chat.histories.formats import diffs
from shiftboss_chat.histories.formats.thread import (
    COMPACTED,
    INTERRUPTED,
    Thread,
    TitleSource,
    artifact,
)
from shiftboss_chat.histories.formats.tools import Call, Result, put_call
from shiftboss_chat.histories.formats.values import (
    count,
    exit_status,
    first_string,
    instant,
    mapping,
    mappings,
    sequence,
    string,
)
from shiftboss_chat.histories.readers import Record

AGENT = "opencode"

Message = tuple[Record, list[Record]]

_PLACEHOLDER_TITLE = re.compile(r"(New|Child) session - \d{4}-\d\d-\d\dT[\d:.]+Z")
# An `agent` is a mention within the prompt's text.
_IGNORED_PARTS = ("step-start", "step-finish", "patch", "snapshot", "agent")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"', re.DOTALL)


def read_session(session: Record, messages: Iterable[Message]) -> Iterator[Change]:
    """Yield the changes for a session in export form, given its messages and parts in order."""
    thread = Thread(AGENT, string(session.get("id")), string(session.get("parentID")))
    thread.move_to(0, instant(mapping(session.get("time")).get("created")))
    thread.set_directory(string(session.get("directory")))
    if not _PLACEHOLDER_TITLE.fullmatch(title := string(session.get("title"))):
        thread.set_title(title, TitleSource.AGENT)
    revert = mapping(session.get("revert"))
    reverted_id, reverted_at = first_string(revert, "partID", "messageID"), None
    for message, parts in messages:
        for record in (message, *parts):
            thread.move_to(thread.position + 1, _time_of(record))
            if reverted_id and record.get("id") == reverted_id:
                reverted_at = thread.position
            if record is message:
                _record_usage(thread, message)
            else:
                _put_part(thread, message, record)
        _put_error(thread, f"{_key(thread, message)}.error", mapping(message.get("error")))
        yield from thread.take_changes()
    if reverted_at is not None:
        thread.undo(reverted_at)
    yield from thread.take_changes()


def _key(thread: Thread, record: Record) -> str:
    return string(record.get("id")) or f"@{thread.position}"


def _time_of(record: Record) -> int:
    time = mapping(record.get("time") or mapping(record.get("state")).get("time"))
    return instant(time.get("created") or time.get("start"))


def _record_usage(thread: Thread, message: Record) -> None:
    thread.set_directory(string(mapping(message.get("path")).get("cwd")))
    thread.set_model(string(message.get("modelID")))
    if 0 < _time_of(message) < thread.began:
        return  # A fork's copy of a message keeps its time.
    tokens = mapping(message.get("tokens"))
    sent = count(tokens, "input") + count(mapping(tokens.get("cache")), "read", "write")
    written = count(tokens, "output", "reasoning")
    # Some providers include reasoning in the output count, which the total reveals.
    if count(tokens, "total") == sent + count(tokens, "output"):
        written = count(tokens, "output")
    thread.count_tokens(_key(thread, message), sent, written)


def _put_part(thread: Thread, message: Record, part: Record) -> None:
    key, kind, text = _key(thread, part), part.get("type"), string(part.get("text"))
    if kind == "text":
        if part.get("synthetic") or part.get("ignored"):
            return
        if message.get("role") == "user":
            thread.add_prompt(key, _unquoted(text))
        else:
            thread.add_text(key, "note" if message.get("summary") is True else "assistant", text)
    elif kind == "reasoning":
        thread.add_text(key, "reasoning", text)
    elif kind == "tool":
        state = mapping(part.get("state"))
        directory = string(mapping(message.get("path")).get("cwd")) or thread.directory
        call = Call(key, string(part.get("tool")), mapping(state.get("input")), directory)
        put_call(thread, call, _result(state, call))
    elif kind == "file":
        thread.put(key, _file(part))
    elif kind == "compaction":
        thread.add_text(key, "note", COMPACTED)
    elif kind == "subtask":  # Its prompt is in the tool call that follows.
        command = string(part.get("command"))
        thread.add_text(key, "note", f"/{command}" if command else string(part.get("description")))
    elif kind == "retry":
        _put_error(thread, key, mapping(part.get("error")))
    elif kind not in _IGNORED_PARTS:
        thread.unknown(kind, "part")


def _unquoted(prompt: str) -> str:
    """Remove the quotes that `opencode run` puts around an argument with a space in it."""
    quoted = _QUOTED.fullmatch(prompt)
    return quoted[1].replace('\\"', '"') if quoted and " " in prompt else prompt


def _file(part: Record) -> Item:
    return artifact(*(string(part.get(name)) for name in ("filename", "mime", "url")))


def _put_error(thread: Thread, key: str, error: Record) -> None:
    name = string(error.get("name"))
    if name == "MessageAbortedError":
        thread.add_text(key, "note", INTERRUPTED)
    else:
        thread.add_text(key, "error", string(mapping(error.get("data")).get("message")) or name)


def _result(state: Record, call: Call) -> Result | None:
    if state.get("status") not in ("completed", "error"):
        return None
    metadata = mapping(state.get("metadata"))
    return Result(
        output=first_string(state, "output", "error"),
        failed=state["status"] == "error",
        exit_code=exit_status(metadata.get("exit")),
        subagent_own_id=string(metadata.get("sessionId")) if call.name == "task" else "",
        diffs=diffs.of_unified(diffs.path_in(call.arguments), string(metadata.get("diff"))),
        answers={str(n): answer for n, answer in enumerate(sequence(metadata.get("answers")))},
        attachments=[_file(attached) for attached in mappings(state.get("attachments"))],
    )
