"""Reads Claude Code's user-role records, most of which the person did not type."""

import re
from pathlib import Path

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.histories.formats import diffs
from shiftboss_chat.histories.formats.thread import INTERRUPTED, Thread, TitleSource, artifact
from shiftboss_chat.histories.formats.tools import Result
from shiftboss_chat.histories.formats.values import (
    first_string,
    inside,
    mapping,
    mappings,
    string,
    without,
)
from shiftboss_chat.histories.readers import Record
from shiftboss_common.text.units import MIB

MEDIA = ("image", "document")

_CONTEXT = (
    *("system-reminder", "ide_opened_file", "ide_selection", "ide_diagnostics"),
    "user-prompt-submit-hook",
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,9})\b")
_SAVED_OUTPUT = re.compile(r"tool-results[/\\]([\w-]{1,200}\.txt)")
_MAX_SAVED_OUTPUT_BYTES = 64 * MIB


def put_text(thread: Thread, key: str, text: str) -> bool:
    """Add the text as a prompt or a note, depending on its tags.

    Return whether it begins a turn, as a prompt or a slash command does.
    """
    text = without(text, *_CONTEXT)
    start = text[:100].lstrip()
    if start.startswith(("<command-name>", "<command-message>")):
        name = inside(text, "command-name") or inside(text, "command-message")
        arguments = inside(text, "command-args")
        command = f"/{name.removeprefix('/')} {arguments}".strip()
        if arguments:
            thread.set_title(command, TitleSource.COMMAND)
        thread.add_text(key, "note", command)
        return True
    if start.startswith("<local-command-"):
        thread.add_text(key, "note", _streams(text, "local-command"))
    elif start.startswith("<task-notification>"):
        parts = (inside(text, tag).strip() for tag in ("summary", "result"))
        thread.add_text(key, "note", "\n\n".join(filter(None, parts)))
    elif start.startswith("[Request interrupted by user"):
        thread.add_text(key, "note", INTERRUPTED)
    else:
        thread.add_prompt(key, text)
        return bool(start)
    return False


def shell_result(text: str) -> Result:
    """Read the output of a command that the person ran with `!`."""
    return Result(_streams(text, "bash"))


def media(block: Record) -> Item:
    source = mapping(block.get("source"))
    return artifact(
        string(block.get("title")), string(source.get("media_type")), string(source.get("url"))
    )


def tool_result(block: Record, details: Record, log_path: Path) -> Result:
    content = block.get("content")
    result = Result(failed=block.get("is_error") is True)
    if isinstance(content, str):
        output = content
    else:
        blocks = mappings(content)
        output = "\n".join(filter(None, (first_string(b, "text", "tool_name") for b in blocks)))
        result.attachments = [media(b) for b in blocks if b.get("type") in MEDIA]
    if output.startswith("<persisted-output>"):
        output = _saved_output(output, log_path) or output
    result.output = _without_last_reminders(output)
    if result.failed:
        result.output = inside(output, "tool_use_error") or result.output
        if code := _EXIT_CODE.match(output):
            result.exit_code = int(code[1])
    if details:
        result.subagent_own_id = string(details.get("agentId"))
        result.diffs = diffs.of_hunks(diffs.path_in(details), details.get("structuredPatch"))
        result.answers = mapping(details.get("answers"))
    return result


def _streams(text: str, prefix: str) -> str:
    return "\n".join(filter(None, (inside(text, f"{prefix}-{s}") for s in ("stdout", "stderr"))))


def _without_last_reminders(output: str) -> str:
    """Strip the system reminders at the end. Any earlier one is part of the tool's output."""
    end = len(output)
    while output.endswith(("</system-reminder>", "</system-reminder>\n"), 0, end):
        start = output.rfind("\n<system-reminder>", 0, end)
        if start < 0:
            break
        end = start
    return output if end == len(output) else output[:end].rstrip("\n")


def _saved_output(stub: str, log_path: Path) -> str:
    """Return the full output that Claude Code saved to a file in place of `stub`, or "".

    Only the file's name is taken from the stub, since a history must not choose which path is read.
    """
    if not (name := _SAVED_OUTPUT.search(stub, 0, 5000)):
        return ""
    folder = log_path.parent
    session = folder.parent if folder.name == "subagents" else folder / log_path.name.split(".")[0]
    saved = session / "tool-results" / name[1]
    try:
        if saved.is_symlink() or not saved.is_file():
            return ""
        with saved.open("rb") as file:
            return file.read(_MAX_SAVED_OUTPUT_BYTES).decode(errors="replace")
    except OSError:
        return ""
