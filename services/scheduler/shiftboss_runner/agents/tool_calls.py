"""Merges the updates about one tool call into one item body, across the agents' formats."""

import hashlib
import json
from typing import Any

from acp import schema

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Diff, ToolCall
from shiftboss_common.git.patches import patch
from shiftboss_common.text.masking import TOKENS_ONLY, Masker
from shiftboss_common.text.units import KIB, MIB, format_size
from shiftboss_runner.agents.returned_files import ReturnedFile, files_in

Report = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate

# Together these keep an item under the 3 MiB that the chat service takes.
MAX_OUTPUT_BYTES = MIB
_MAX_INPUT_BYTES = 512 * KIB
_MAX_DIFFS_BYTES = MIB
_MAX_LABEL_BYTES = 8 * KIB
_MAX_DIFFS = 30
_STATUSES = {
    "pending": item_pb2.TOOL_STATUS_PENDING,
    "in_progress": item_pb2.TOOL_STATUS_RUNNING,
    "completed": item_pb2.TOOL_STATUS_COMPLETED,
    "failed": item_pb2.TOOL_STATUS_FAILED,
}


class ToolCallState:
    """The accumulated state of one tool call.

    Text is masked before it is shortened, since a cut could leave part of a secret unmasked.
    """

    def __init__(self, masker: Masker = TOKENS_ONLY) -> None:
        self._masker = masker
        self._masking = masker.stream()  # For the terminal's output.
        self._call = ToolCall()
        self._kind = ""
        self._shown = ""  # Output from the protocol's `content` field.
        self._raw = ""  # Output from the agent's free-form `rawOutput` field.
        self._streamed = bytearray()  # Output from the terminal extension of Codex and Claude.
        self._streamed_omitted = 0
        self._shown_files: list[ReturnedFile] = []
        self._raw_files: list[ReturnedFile] = []  # Codex has an MCP tool's files only there.
        self._shows_files = False
        self._taken_files: set[bytes] = set()  # Their hashes.

    @property
    def finished(self) -> bool:
        return self._call.status in (item_pb2.TOOL_STATUS_COMPLETED, item_pb2.TOOL_STATUS_FAILED)

    def take(self, report: Report) -> None:
        """Apply a report. A field that it leaves out keeps its value."""
        call = self._call
        self._kind = report.kind or self._kind
        call.title = self._masker.mask(report.title or "") or call.title
        call.name = self._fitted(report.name or call.name or self._kind, _MAX_LABEL_BYTES)
        call.status = _STATUSES.get(report.status or "", call.status)
        if report.raw_input:
            self._take_input(report.raw_input)
        if report.content is not None:
            self._take_content(report.content)
        if report.raw_output is not None:
            self._raw = self._fitted(_text_in(report.raw_output), MAX_OUTPUT_BYTES)
            self._raw_files = files_in(report.raw_output)
        self._take_terminal(report.field_meta or {})

    def take_files(self) -> list[ReturnedFile]:
        """Return the files of the latest result, except those that were taken before."""
        fresh = []
        for file in self._shown_files or self._raw_files:
            if (digest := hashlib.sha256(file.content or b"").digest()) not in self._taken_files:
                self._taken_files.add(digest)
                fresh.append(file)
        self._shown_files, self._raw_files = [], []
        return fresh

    def end_output(self) -> None:
        """Flush the output that the masker held back as the possible start of a secret."""
        self._add_streamed(self._masking.flush())

    def body(self) -> ToolCall:
        call = ToolCall()
        call.CopyFrom(self._call)
        if self._kind == "execute" and not (call.command or call.input_json):
            call.command = shortened(call.title, _MAX_INPUT_BYTES)  # Gemini sends no input.
        call.title = shortened(call.title, _MAX_LABEL_BYTES)
        # Beside a file, the raw output is the same file in base64, in a form of the agent's own.
        output = self._shown if self._shows_files else self._shown or self._raw
        # Some agents resend all output so far, which may end inside a secret.
        if not self.finished:
            output = self._masker.mask_start(output)
        call.output = self._streamed_output() or output
        return call

    def _fitted(self, text: str, max_bytes: int) -> str:
        return shortened(self._masker.mask(text), max_bytes)

    def _take_input(self, given: Any) -> None:
        call, fields = self._call, given if isinstance(given, dict) else {}
        command, prompt = fields.get("command"), fields.get("prompt")
        call.command = call.prompt = call.input_json = ""
        if isinstance(command, str):
            call.command = self._fitted(command, _MAX_INPUT_BYTES)
            directory = fields.get("cwd") or fields.get("workdir") or ""
            call.directory = self._fitted(str(directory), _MAX_LABEL_BYTES)
        elif isinstance(prompt, str) and "subagent_type" in fields:
            call.prompt = self._fitted(prompt, _MAX_INPUT_BYTES)
        else:
            encoded = self._masker.mask(json.dumps(given, ensure_ascii=False))
            # Truncated JSON is invalid, so store it as a string.
            if len(encoded.encode()) > _MAX_INPUT_BYTES:
                encoded = json.dumps(shortened(encoded, _MAX_INPUT_BYTES // 2), ensure_ascii=False)
            call.input_json = encoded

    def _take_content(self, content: list[Any]) -> None:
        blocks = [
            part.content for part in content if isinstance(part, schema.ContentToolCallContent)
        ]
        self._shown_files = files_in([block.model_dump(by_alias=True) for block in blocks])
        self._shows_files = bool(self._shown_files)
        texts = (block.text for block in blocks if isinstance(block, schema.TextContentBlock))
        self._shown = self._fitted("\n".join(texts), MAX_OUTPUT_BYTES)
        edits = [part for part in content if isinstance(part, schema.FileEditToolCallContent)]
        if edits := edits[:_MAX_DIFFS]:
            del self._call.diffs[:]
            share = _MAX_DIFFS_BYTES // len(edits)
            self._call.diffs.extend(self._diff(edit, share) for edit in edits)

    def _diff(self, edit: schema.FileEditToolCallContent, max_bytes: int) -> Diff:
        hunks = self._fitted(patch(edit.old_text or "", edit.new_text), max_bytes)
        return Diff(path=self._fitted(edit.path, _MAX_LABEL_BYTES), patch=hunks)

    def _take_terminal(self, meta: dict[str, Any]) -> None:
        match meta.get("terminal_output") or meta.get("terminal_output_delta"):
            case {"data": str(data)}:
                self._add_streamed(self._masking.feed(data.encode()))
        if self.finished:
            self.end_output()
        match meta.get("terminal_exit"):
            case {"exit_code": int(code)} if abs(code) < 1 << 31:
                self._call.exit_code = int(code)

    def _add_streamed(self, data: bytes) -> None:
        self._streamed += data
        if (excess := len(self._streamed) - MAX_OUTPUT_BYTES) > 0:
            del self._streamed[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
            self._streamed_omitted += excess

    def _streamed_output(self) -> str:
        if not self._streamed_omitted:
            return self._streamed.decode()
        half = MAX_OUTPUT_BYTES // 2
        return _joined(self._streamed[:half], self._streamed_omitted, self._streamed[half:])


def shortened(text: str, max_bytes: int) -> str:
    """Shorten a text to its start and its end, with a note of how much was left out."""
    if len(text) * 4 <= max_bytes or len(encoded := text.encode()) <= max_bytes:
        return text
    half = max_bytes // 2
    return _joined(encoded[:half], len(encoded) - 2 * half, encoded[-half:])


def _joined(start: bytes | bytearray, omitted: int, end: bytes | bytearray) -> str:
    note = f"\n[{format_size(omitted)} left out]\n"
    return start.decode(errors="ignore") + note + end.decode(errors="ignore")


def _text_in(output: Any) -> str:
    match output:
        case str():
            return output
        case list():
            return "\n".join(filter(None, map(_text_in, output)))
        case {"type": "image" | "audio" | "resource"}:
            return ""
        case (
            {"text": str(text)}
            | {"output": str(text)}
            | {"formatted_output": str(text)}
            | {"error": str(text)}
        ):
            return text
        case {"content": list(blocks)} | {"result": {"content": list(blocks)}}:
            return _text_in(blocks)
    return json.dumps(output, ensure_ascii=False, indent=2) if output else ""
