"""Codex's session logs ("rollouts").

All three versions of the format hold the same items. The first has no wrapper around them.
"""

import re
from collections.abc import Sequence

from shiftboss_chat.histories.changes import Change, safe_id
from shiftboss_chat.histories.formats import codex_calls
from shiftboss_chat.histories.formats.thread import (
    COMPACTED,
    INTERRUPTED,
    Thread,
    TitleSource,
    artifact,
)
from shiftboss_chat.histories.formats.tools import Call, OpenCalls, Result, put_call
from shiftboss_chat.histories.formats.values import (
    count,
    inside,
    instant,
    mapping,
    mappings,
    string,
    without,
)
from shiftboss_chat.histories.readers import BadRecord, Log, Record

AGENT = "codex"

_WRAPPERS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_CONTEXT = (
    *("<environment_context>", "<user_instructions>", "# AGENTS.md instructions"),
    *("<permissions instructions>", "<skill>", "<recommended_plugins>", "<hook_prompt"),
    *("<codex_internal_context", "<goal_context>", "<user_action>"),
    "Warning: apply_patch was requested via",
)
_IMAGE_FRAME = re.compile(r"<image( name=[^\n]*)?>|</image>")
# Events that repeat an item, or say nothing to a reader.
_IGNORED_EVENT = re.compile(
    r"user_message|agent_message|agent_reasoning.*|(task|turn|item|undo)_(started|completed?)"
    r"|context_compacted|(entered|exited)_review_mode|view_image_tool_call|.*_(begin|end)"
    r"|thread_settings_applied"
)
# A token_usage_record repeats the token_count event that follows it.
_IGNORED_RECORDS = ("world_state", "token_usage_record")
_IGNORED_ITEMS = ("ghost_snapshot", "compaction", "compaction_summary")
_TURNS_REMEMBERED = 256


class CodexFormat:
    def recognises(self, first_records: Sequence[Record]) -> bool:
        return any(
            _is_bare_header(record) or (record.get("type") in _WRAPPERS and "payload" in record)
            for record in first_records
        )

    def reader(self, log: Log, state: Record | None) -> "CodexReader":
        return CodexReader(log, state or {})


class CodexReader:
    def __init__(self, log: Log, state: Record) -> None:
        self._log = log
        self._thread = Thread(**state["thread"]) if state.get("thread") else None
        self._calls = OpenCalls(state.get("calls"), self._find_call)
        self._directory: str = state.get("directory", "")
        # The offsets of the newest prompts that have not been rolled back.
        self._turns: list[int] = list(state.get("turns", ()))
        # An interruption is written twice, as an event and as a message, or as either alone.
        self._interrupted: bool = state.get("interrupted", False)
        self._records: int = state.get("records", 0)
        # The oldest thread whose records this log may repeat.
        self._origin: str = state.get("origin", "")
        # Codex's last running totals of tokens. None while a fork's inherited ones are unknown.
        self._totals: list[int] | None = state.get("totals", self._counted())

    def state(self) -> Record:
        return {
            "thread": self._thread.state() if self._thread else None,
            "calls": self._calls.state(),
            "directory": self._directory,
            "turns": list(self._turns),
            "interrupted": self._interrupted,
            "records": self._records,
            "origin": self._origin,
            "totals": self._totals,
        }

    def end(self) -> list[Change]:
        return []

    def read(self, record: Record, offset: int) -> list[Change]:
        kind, payload = record.get("type"), record.get("payload")
        if _is_bare_header(record):
            kind, payload = "session_meta", record
        elif "payload" not in record and kind not in _WRAPPERS:
            kind, payload = "response_item", record
        if kind in _WRAPPERS and not isinstance(payload, dict):
            raise BadRecord("The record's payload is not an object.")
        payload = mapping(payload)
        # Only the first header is this thread's. A fork replays its parent's.
        thread = self._thread or self._begin(payload if kind == "session_meta" else {})
        thread.move_to(offset, instant(record.get("timestamp")))
        # The key uses the record's number, since its offset changes in a copy with other line
        # endings. The time distinguishes the items of two rollouts of one thread.
        self._records += 1
        key = f"{self._records}@{thread.time}"
        if kind == "response_item":
            self._read_item(thread, key, payload)
        elif kind == "event_msg":
            self._read_event(thread, key, payload)
        elif kind == "session_meta":
            self._read_header(thread, payload)
        elif kind == "turn_context":
            self._set_directory(thread, string(payload.get("cwd")))
            thread.set_model(string(payload.get("model")))
        elif kind == "compacted":
            thread.add_text(key, "note", f"{COMPACTED}\n\n{string(payload.get('message'))}".strip())
        elif kind not in _IGNORED_RECORDS:
            thread.unknown(kind)
        return thread.take_changes()

    def _begin(self, header: Record) -> Thread:
        # The file's name also ends in the id, so a damaged header does not lose the conversation.
        named = re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", self._log.path.name)
        own_id = string(header.get("id")) or (named[0] if named else safe_id(str(self._log.path)))
        spawn = mapping(mapping(mapping(header.get("source")).get("subagent")).get("thread_spawn"))
        parent = string(header.get("parent_thread_id")) or string(spawn.get("parent_thread_id"))
        self._thread = thread = Thread(AGENT, own_id, parent)
        thread.move_to(0, instant(header.get("timestamp")))
        self._set_directory(thread, string(header.get("cwd")))
        return thread

    def _read_header(self, thread: Thread, header: Record) -> None:
        forked_from = string(header.get("forked_from_id"))
        if "history_base" in header and forked_from:
            self._totals = None  # It refers to its origin's records, and goes on from their totals.
        elif forked_from or header.get("id") != thread.own_id:
            self._origin = forked_from or string(header.get("id"))

    def _counted(self) -> list[int]:
        return [self._thread.input_tokens, self._thread.output_tokens] if self._thread else [0, 0]

    def _count_tokens(self, thread: Thread, info: Record) -> None:
        totals, last = _tokens(info.get("total_token_usage")), _tokens(info.get("last_token_usage"))
        if not any(totals):
            return
        before = self._totals or [max(0, t - n) for t, n in zip(totals, last, strict=True)]
        sent, written = (max(0, now - then) for now, then in zip(totals, before, strict=True))
        self._totals = [before[0] + sent, before[1] + written]
        reply = f"{self._origin or thread.own_id} {totals}"
        thread.count_tokens(reply, sent, written, copied_as=reply)

    def _set_directory(self, thread: Thread, directory: str) -> None:
        self._directory = directory or self._directory
        thread.set_directory(directory)

    def _read_item(self, thread: Thread, key: str, item: Record) -> None:
        kind = item.get("type")
        if kind == "message":
            self._read_message(thread, key, item)
        elif kind == "reasoning":
            thread.add_text(
                key, "reasoning", _text(item.get("summary")) or _text(item.get("content"))
            )
        elif kind in codex_calls.CALLS:
            self._calls.begin(thread, codex_calls.call_in(item, key, self._directory))
        elif kind in codex_calls.OUTPUTS:
            result = codex_calls.result_in(item.get("output"))
            self._calls.finish(thread, string(item.get("call_id")) or key, result)
        elif kind == "web_search_call":
            action = {name: v for name, v in mapping(item.get("action")).items() if name != "type"}
            failed = item.get("status") == "failed"
            put_call(thread, Call(key, "web_search", action), Result(failed=failed))
        elif kind == "image_generation_call":
            thread.put(key, artifact(string(item.get("revised_prompt"))))
        elif kind not in _IGNORED_ITEMS and "record_type" not in item:
            thread.unknown(kind, "response_item")

    def _read_message(self, thread: Thread, key: str, message: Record) -> None:
        role, content = message.get("role"), message.get("content")
        if not isinstance(content, str | list):
            raise BadRecord("The message's content is neither text nor a list of blocks.")
        if role == "assistant":
            text = _text(content)
            thread.add_text(key, "assistant", without(text, "proposed_plan"))
            if "</proposed_plan>" in text:
                thread.add_text(f"{key}.plan", "plan", inside(text, "proposed_plan").strip())
        elif role == "user":
            blocks = [{"text": content}] if isinstance(content, str) else mappings(content)
            self._read_input(thread, key, blocks)
        elif "<turn_aborted>" in _text(content)[:100]:
            self._interrupt(thread, key)
        elif role not in ("developer", "system"):
            thread.unknown(role, "role")

    def _read_input(self, thread: Thread, key: str, blocks: list[Record]) -> None:
        typed, images = [], []
        for index, block in enumerate(blocks):
            if block.get("type") == "input_image":
                images.append(artifact(uri=string(block.get("image_url"))))
            elif "text" not in block:
                thread.unknown(block.get("type"), "block")
            elif text := self._typed_text(thread, f"{key}.{index}", string(block["text"])):
                typed.append(text)
        thread.add_prompt(key, "\n".join(typed))
        for index, image in enumerate(images):
            thread.put(f"{key}.file{index}", image)
        if typed or images:
            self._turns = [*self._turns[1 - _TURNS_REMEMBERED :], thread.position]
            self._interrupted = False

    def _typed_text(self, thread: Thread, key: str, text: str) -> str:
        """Return the text that the person typed, or "". Handle text that Codex injected."""
        start = text[:100].lstrip()
        if start.startswith("# Context from my IDE setup:"):
            return text.partition("## My request for Codex:")[2].strip()
        if start.startswith("<environment_context>"):
            self._set_directory(thread, inside(text, "cwd"))
        elif start.startswith("<turn_aborted>"):
            self._interrupt(thread, key)
        elif start.startswith("<user_shell_command>"):
            call = Call(key, "shell", {"command": inside(text, "command").strip()}, self._directory)
            output = text.partition("<result>")[2].rpartition("</result>")[0]
            put_call(thread, call, codex_calls.of_text(output.strip("\n")))
        elif start.startswith("<subagent_notification>"):
            thread.add_text(key, "note", inside(text, "subagent_notification").strip())
        elif not start.startswith(_CONTEXT) and not _IMAGE_FRAME.fullmatch(text):
            return text
        return ""

    def _read_event(self, thread: Thread, key: str, event: Record) -> None:
        kind = string(event.get("type"))
        if kind == "token_count":
            self._count_tokens(thread, mapping(event.get("info")))
        elif kind == "thread_rolled_back":
            if (turns := count(event, "num_turns")) and self._turns:
                thread.undo(self._turns[-turns:][0])
                del self._turns[-turns:]
        elif kind == "turn_aborted":
            self._interrupt(thread, key)
        elif kind == "thread_name_updated":
            thread.set_title(string(event.get("thread_name")), TitleSource.PERSON)
        elif kind in ("error", "stream_error"):
            thread.add_text(key, "error", string(event.get("message")))
        elif kind == "warning":
            thread.add_text(key, "note", string(event.get("message")))
        elif not _IGNORED_EVENT.fullmatch(kind):
            thread.unknown(kind, "event_msg")

    def _interrupt(self, thread: Thread, key: str) -> None:
        if not self._interrupted:
            thread.add_text(key, "note", INTERRUPTED)
        self._interrupted = True

    def _find_call(self, key: str) -> Call | None:
        found = None
        for _, record in self._log.look_back(key.encode()):
            item = (
                mapping(record.get("payload")) if record.get("type") == "response_item" else record
            )
            if item.get("type") in codex_calls.CALLS and item.get("call_id") == key:
                found = codex_calls.call_in(item, key, self._directory)
        return found


def _is_bare_header(record: Record) -> bool:
    return (
        "type" not in record
        and {"id", "timestamp"} <= record.keys()
        and ("instructions" in record or "git" in record)
    )


def _tokens(usage: object) -> list[int]:
    return [count(mapping(usage), name) for name in ("input_tokens", "output_tokens")]


def _text(content: object) -> str:
    texts = (string(block.get("text")) for block in mappings(content))
    return string(content) or "\n\n".join(filter(None, texts))
