"""Claude Code's session logs."""

from collections.abc import Sequence

from shiftboss.chat.v1.item_pb2 import Item, ToolCall
from shiftboss_chat.histories.changes import Change
from shiftboss_chat.histories.formats import claude_content as content
from shiftboss_chat.histories.formats.claude_queue import Queue
from shiftboss_chat.histories.formats.claude_tree import Branch, Tree
from shiftboss_chat.histories.formats.thread import (
    COMPACTED,
    TITLE_LENGTH,
    Thread,
    TitleSource,
    item_id,
    keep_newest,
    unknown,
)
from shiftboss_chat.histories.formats.tools import Call, OpenCalls, as_json, subagent_prompt
from shiftboss_chat.histories.formats.values import (
    count,
    inside,
    instant,
    mapping,
    mappings,
    string,
)
from shiftboss_chat.histories.readers import BadRecord, Log, Record
from shiftboss_common.text.plain import one_line

_IN_TREE = {"user", "assistant", "system", "attachment", "progress"}
_TITLES = {
    "summary": ("summary", TitleSource.AGENT),
    "ai-title": ("aiTitle", TitleSource.AGENT),
    "custom-title": ("customTitle", TitleSource.PERSON),
}
_BOOKKEEPING = {"file-history-snapshot", "queue-operation", "last-prompt", "permission-mode"}
# More bookkeeping records. Their names are too generic to identify a file as Claude Code's.
_IGNORED = {
    *("api-request", "api-request-blob", "api-request-shape"),
    *("atis-latch", "cost-state", "mode", "tools-used"),
}
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_SENT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_PROMPTS_REMEMBERED = 64


class ClaudeFormat:
    def recognises(self, first_records: Sequence[Record]) -> bool:
        return any(map(_is_claudes, first_records))

    def reader(self, log: Log, state: Record | None) -> "ClaudeReader":
        return ClaudeReader(log, state or {})


class ClaudeReader:
    def __init__(self, log: Log, state: Record) -> None:
        self._log = log
        self._tree = Tree(state.get("tree", {}))
        self._calls = OpenCalls(state.get("calls"), self._find_call)
        # A title can come before the first record that names the session.
        self._early_title: Record | None = state.get("early_title")
        # Maps a call's key to the digest of its prompt, until its subagent appears in this file.
        self._delegated: dict[str, str] = dict(state.get("delegated", {}))
        self._shell_key: str = state.get("shell_key", "")
        self._queue = Queue(state.get("queue", {}))
        # When the session began, by its id, if a prompt is queued before any message.
        self._opened: dict[str, int] = state.get("opened", {})

    def state(self) -> Record:
        return {
            "tree": self._tree.state(),
            "calls": self._calls.state(),
            "early_title": self._early_title,
            "delegated": dict(self._delegated),
            "shell_key": self._shell_key,
            "queue": self._queue.state(),
            "opened": self._opened,
        }

    def read(self, record: Record, offset: int) -> list[Change]:
        kind = string(record.get("type"))
        if kind == "queue-operation":
            self._queue.read(record)
            if not (self._opened or self._tree.session):
                self._opened = {string(record.get("sessionId")): instant(record.get("timestamp"))}
        if kind not in _IN_TREE:
            return self._read_metadata(kind, record)
        blocks = _blocks(record) if kind in ("user", "assistant") else []
        branch = self._tree.branch_of(record)
        thread = branch.thread
        thread.move_to(offset, instant(record.get("timestamp")))
        key = string(record.get("uuid")) or f"@{offset}"
        if not thread.directory:
            thread.set_directory(string(record.get("cwd")))
        if self._early_title and not thread.parent_own_id:
            thread.set_title(self._early_title["text"], TitleSource(self._early_title["source"]))
            self._early_title = None
        link = self._link(thread, blocks) if thread.parent_own_id and not thread.described else []
        if not thread.parent_own_id and any(b.get("type") != "tool_result" for b in blocks):
            self._queue.put_earlier(thread)
            self._queue.has_attachment = False
        if kind == "assistant":
            self._read_reply(thread, key, record, blocks)
        elif kind == "user":
            self._read_user(branch, key, record, blocks)
        elif kind == "system":
            _read_system(thread, key, record)
        elif (attached := mapping(record.get("attachment"))).get("type") == "queued_command":
            self._queue.note_attachment()
            self._read_input(thread, key, record, _as_blocks(attached.get("prompt")))
        branch.add_record(record)
        return thread.take_changes() + link

    def end(self) -> list[Change]:
        if not (thread := self._tree.session):
            return []
        self._queue.put_all(thread)
        return thread.take_changes()

    def _read_metadata(self, kind: str, record: Record) -> list[Change]:
        if kind in _TITLES:
            name, source = _TITLES[kind]
            title = one_line(string(record.get(name)), TITLE_LENGTH)
            if thread := self._tree.session:
                thread.set_title(title, source)
                return thread.take_changes()
            if title and (not self._early_title or source >= self._early_title["source"]):
                self._early_title = {"text": title, "source": source}
        elif kind not in _BOOKKEEPING:
            # Remember the record: it may be the next prompt's parent, and looking up a parent that
            # is not remembered means reading the log again.
            if "uuid" in record and self._tree.session:
                self._tree.branch_of(record).add_record(record)
            return [] if kind in _IGNORED else [unknown(kind)]
        return []

    def _link(self, subagent: Thread, blocks: list[Record]) -> list[Change]:
        """Link a subagent that is logged in its parent's file to the call that started it.

        The prompt is all that the two have in common, so they are matched by its digest.
        """
        digest = item_id(_text(blocks))
        key = next((key for key, prompt in self._delegated.items() if prompt == digest), None)
        parent = self._tree.thread(subagent.parent_own_id)
        if key is None or parent is None:
            return []
        del self._delegated[key]
        parent.amend(key, Item(tool=ToolCall(subagent_conversation_id=subagent.id)))
        return parent.take_changes()

    def _read_reply(self, thread: Thread, key: str, record: Record, blocks: list[Record]) -> None:
        message = record["message"]
        if record.get("isApiErrorMessage") is True:
            thread.add_text(key, "error", _text(blocks))
            return
        if (model := string(message.get("model"))) == "<synthetic>":
            if (text := _text(blocks)) != "No response requested.":
                thread.add_text(key, "error" if text.startswith("API Error") else "note", text)
            return
        thread.set_model(model)
        if (usage := mapping(message.get("usage"))) and not self._is_inherited(thread, record):
            reply, uuid = string(message.get("id")) or key, string(record.get("uuid"))
            sent, written = count(usage, *_SENT), count(usage, "output_tokens")
            thread.count_tokens(reply, sent, written, copied_as=uuid and f"{reply} {uuid}")
        for index, block in enumerate(blocks):
            block_key = f"{key}.{index}" if index else key
            kind = block.get("type")
            if kind == "text":
                thread.add_text(block_key, "assistant", string(block.get("text")))
            elif kind in _CALLS:
                call = _call(block, record, block_key)
                self._calls.begin(thread, call)
                if prompt := subagent_prompt(call):
                    self._delegated[call.key] = item_id(prompt)
                    keep_newest(self._delegated, _PROMPTS_REMEMBERED)
            elif kind == "thinking":
                thread.add_text(block_key, "reasoning", string(block.get("thinking")))
            elif kind in content.MEDIA:
                thread.put(block_key, content.media(block))
            elif "tool_use_id" in block:  # The result of a tool that the API ran itself.
                self._read_result(thread, block_key, block, {})
            elif kind != "redacted_thinking":
                thread.unknown(kind, "block")

    def _is_inherited(self, thread: Thread, record: Record) -> bool:
        """Return whether the log itself shows that a fork copied this record from its origin."""
        return "forkedFrom" in record or 0 < thread.time < self._opened.get(thread.own_id, 0)

    def _read_user(self, branch: Branch, key: str, record: Record, blocks: list[Record]) -> None:
        thread, inputs = branch.thread, []
        details = mapping(record.get("toolUseResult")) if len(blocks) == 1 else {}
        for index, block in enumerate(blocks):
            if block.get("type") == "tool_result":
                self._read_result(thread, f"{key}.result{index}", block, details)
            else:
                inputs.append(block)
        if not inputs:
            return
        if record.get("isCompactSummary") is True:
            thread.add_text(key, "note", _text(inputs))
            return
        alone = len(inputs) == len(blocks) and not thread.parent_own_id
        if alone and (position := branch.rewound_to(record, self._log)) is not None:
            thread.undo(position)
            branch.begin_turn(thread.position)
        if record.get("isMeta") is not True and self._read_input(thread, key, record, inputs):
            branch.begin_turn(thread.position)

    def _read_input(self, thread: Thread, key: str, record: Record, blocks: list[Record]) -> bool:
        """Return whether the blocks begin a turn."""
        begins_turn = False
        for index, block in enumerate(blocks):
            block_key = f"{key}.{index}" if index else key
            kind, text = block.get("type"), string(block.get("text"))
            if kind in content.MEDIA:
                thread.put(block_key, content.media(block))
                begins_turn = True
            elif kind != "text":
                thread.unknown(kind, "block")
            elif text.startswith("<bash-input>"):
                command = {"command": inside(text, "bash-input").strip()}
                self._calls.begin(
                    thread, Call(block_key, "Bash", command, string(record.get("cwd")))
                )
                self._shell_key = block_key
                if "<bash-stdout>" in text:
                    self._calls.finish(thread, block_key, content.shell_result(text))
            elif text.startswith(("<bash-stdout>", "<bash-stderr>")):
                self._calls.finish(thread, self._shell_key or block_key, content.shell_result(text))
                self._shell_key = ""
            else:
                begins_turn |= content.put_text(thread, block_key, text)
        return begins_turn

    def _read_result(self, thread: Thread, key: str, block: Record, details: Record) -> None:
        key = string(block.get("tool_use_id")) or key
        self._delegated.pop(key, None)
        self._calls.finish(thread, key, content.tool_result(block, details, self._log.path))

    def _find_call(self, key: str) -> Call | None:
        found = None
        for _, record in self._log.look_back(key.encode()):
            reply = mapping(record.get("message")) if record.get("type") == "assistant" else {}
            for block in mappings(reply.get("content")):
                if block.get("type") in _CALLS and block.get("id") == key:
                    found = _call(block, record, key)
        return found


def _is_claudes(record: Record) -> bool:
    kind = string(record.get("type"))
    if kind in _IN_TREE:
        return "sessionId" in record and (
            "uuid" in record or isinstance(record.get("message"), dict)
        )
    return kind in _BOOKKEEPING or (
        kind in _TITLES and bool({"leafUuid", "sessionId"} & set(record))
    )


def _blocks(record: Record) -> list[Record]:
    given = mapping(record.get("message")).get("content")
    if not isinstance(given, str | list):
        raise BadRecord("The message's content is neither text nor a list of blocks.")
    return _as_blocks(given)


def _as_blocks(given: object) -> list[Record]:
    return [{"type": "text", "text": given}] if isinstance(given, str) else mappings(given)


def _text(blocks: list[Record]) -> str:
    return "\n".join(filter(None, (string(block.get("text")) for block in blocks)))


def _call(block: Record, record: Record, fallback_key: str) -> Call:
    key = string(block.get("id")) or fallback_key
    name, directory = string(block.get("name")), string(record.get("cwd"))
    return Call(key, name, mapping(block.get("input")), directory)


def _read_system(thread: Thread, key: str, record: Record) -> None:
    subtype, text = record.get("subtype"), string(record.get("content"))
    if subtype == "compact_boundary":
        thread.add_text(key, "note", COMPACTED)
    elif subtype == "local_command" and text.lstrip().startswith("<"):
        content.put_text(thread, key, text)
    elif subtype == "api_error" or record.get("level") == "error":
        error = mapping(record.get("error"))
        while isinstance(error.get("error"), dict):
            error = error["error"]
        description = text or string(error.get("message")) or (as_json(error) if error else "")
        thread.add_text(key, "error", description)
    elif subtype or record.get("level") == "warning":  # The rest announce hooks.
        thread.add_text(key, "note", text)
