"""Gemini CLI's messages, which are the same in its two kinds of file."""

import re

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_chat.histories.formats import diffs
from shiftboss_chat.histories.formats.thread import COMPACTED, Thread, artifact
from shiftboss_chat.histories.formats.tools import Call, Result, as_json, put_call
from shiftboss_chat.histories.formats.values import (
    count,
    first_string,
    inside,
    instant,
    mapping,
    mappings,
    parsed,
    string,
    without,
)
from shiftboss_chat.histories.readers import Record

ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"

_CONTEXT = (
    *("<session_context>", "<hook_context>", "System: Please continue."),
    "This is the Gemini CLI. We are setting up the context",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
)
_REFERENCED_FILES = "--- Content from referenced files ---"
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)")
_SHELL_COMMAND = "I ran the following shell command:\n```sh\n"
_SHELL_OUTPUT = "\n```\n\nThis produced the following result:\n```\n"
_SHELL_FOOTER = re.compile(
    r"Exit Code: (?P<code>-?\d{1,9})|(Background PIDs|Process Group PGID): .*"
    r"|(Error|Exit Code|Signal|Stderr): \((none|empty)\)"
)
_KNOWN_PARTS = {"text", "thought", "thoughtSignature", "functionCall"}


def put_message(thread: Thread, message: Record, position: int) -> None:
    thread.move_to(position, instant(message.get("timestamp")))
    key, kind = string(message.get("id")) or f"@{position}", message.get("type")
    if kind == "user":
        _put_input(thread, key, message)
    elif kind == "gemini":
        _put_reply(thread, key, message)
    elif kind in ("info", "warning", "error"):
        thread.add_text(key, "error" if kind == "error" else "note", text_of(message))
    else:
        thread.unknown(kind, "message")
        return
    parts = _parts(message.get("content"))
    if any("functionResponse" in part for part in parts):
        return  # The call holds the same result, with its images.
    for index, part in enumerate(parts):
        if attached := _attachment(part):
            thread.put(f"{key}.file{index}", attached)
        elif not part.keys() & _KNOWN_PARTS:
            thread.unknown(next(iter(part), None), "part")


def put_summary(thread: Thread, message: Record, position: int) -> None:
    thread.move_to(position, instant(message.get("timestamp")))
    text = text_of(message)
    summary = (inside(text, "state_snapshot") or text).strip()
    thread.add_text(
        string(message.get("id")) or f"@{position}", "note", f"{COMPACTED}\n\n{summary}"
    )


def is_summary(message: Record) -> bool:
    text = text_of(message).lstrip()
    opens_as_one = text.startswith(("<state_snapshot>", "<scratchpad>"))
    return message.get("type") == "user" and opens_as_one and "</state_snapshot>" in text


def text_of(message: Record, field: str = "content") -> str:
    parts = _parts(message.get(field))
    return "".join(string(part.get("text")) for part in parts if not part.get("thought"))


def _parts(content: object) -> list[Record]:
    listed = content if isinstance(content, list) else [content]
    return mappings([{"text": part} if isinstance(part, str) else part for part in listed])


def _attachment(part: Record) -> Item | None:
    if data := mapping(part.get("inlineData") or part.get("fileData")):
        return artifact("", string(data.get("mimeType")), string(data.get("fileUri")))
    return None


def _put_input(thread: Thread, key: str, message: Record) -> None:
    text = text_of(message)
    if text.startswith("<session_context>") and (workspace := _WORKSPACE.search(text)):
        thread.set_directory(workspace[1])
    if is_summary(message):
        put_summary(thread, message, thread.position)
    elif text.startswith(_SHELL_COMMAND):
        command, _, output = text.removeprefix(_SHELL_COMMAND).partition(_SHELL_OUTPUT)
        call = Call(key, "run_shell_command", {"command": command}, thread.directory)
        put_call(thread, call, Result(output.removesuffix("\n```")))
    else:
        text = text_of(message, "displayContent") or text
        text = without(text, "session_context", "hook_context")
        if _REFERENCED_FILES in text:
            text = text.partition(_REFERENCED_FILES)[0].rstrip()
        if not text.lstrip().startswith(_CONTEXT):
            thread.add_prompt(key, text)


def _put_reply(thread: Thread, key: str, message: Record) -> None:
    thread.set_model(string(message.get("model")))
    tokens = mapping(message.get("tokens"))
    thread.count_tokens(key, count(tokens, "input", "tool"), count(tokens, "output", "thoughts"))
    thoughts = (
        "\n".join(filter(None, (string(thought.get(name)) for name in ("subject", "description"))))
        for thought in mappings(message.get("thoughts"))
    )
    thread.add_text(f"{key}.thoughts", "reasoning", "\n\n".join(thoughts))
    if (text := text_of(message)) != ACKNOWLEDGEMENT:
        thread.add_text(key, "assistant", text)
    for index, tool_call in enumerate(mappings(message.get("toolCalls"))):
        name, arguments = string(tool_call.get("name")), mapping(tool_call.get("args"))
        call = Call(f"{key}.call{index}", name, arguments, thread.directory)
        thread.move_to(thread.position, instant(tool_call.get("timestamp")))
        put_call(thread, call, _result(tool_call, call))


def _result(tool_call: Record, call: Call) -> Result | None:
    status, parts = tool_call.get("status"), _parts(tool_call.get("result"))
    if not parts and status not in ("success", "error", "cancelled"):
        return None
    result = Result(failed=status in ("error", "cancelled"))
    texts, nested = [], []
    for part in parts:
        given = mapping(part.get("functionResponse"))
        response = mapping(given.get("response"))
        nested += _parts(given.get("parts"))
        result.failed |= bool(response.get("error"))
        if response.keys() & {"output", "error"}:
            values = (response.get(name) for name in ("output", "error"))
            texts += [each if isinstance(each, str) else as_json(each) for each in values if each]
        else:
            texts.append(as_json(response) if response else string(part.get("text")))
    display = tool_call.get("resultDisplay")
    result.output = "\n".join(filter(None, texts)) or string(display)
    result.attachments = [item for part in parts + nested if (item := _attachment(part))]
    result.subagent_own_id = string(tool_call.get("agentId"))
    path = diffs.path_in(call.arguments) or first_string(mapping(display), "filePath", "fileName")
    result.diffs = diffs.of_unified(path, string(mapping(display).get("fileDiff")))
    if call.name == "run_shell_command":
        _unframe(result, string(call.arguments.get("command")))
    elif call.name == "ask_user":
        result.answers = mapping(mapping(parsed(result.output)).get("answers"))
    return result


def _unframe(result: Result, command: str) -> None:
    """Strip the header and footer that Gemini CLI puts around a command's output."""
    text = result.output
    if text.startswith("<untrusted_context>\n"):
        text = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if text.startswith(header := f"Command: {command}\nDirectory: "):
        text = text.removeprefix(header).partition("\n")[2]
    if not text.startswith(("Output: ", "Stdout: ")):
        return
    lines = text.partition(": ")[2].split("\n")
    while len(lines) > 1 and (footer := _SHELL_FOOTER.fullmatch(lines[-1])):
        lines.pop()
        if footer["code"] and result.exit_code is None:
            result.exit_code = int(footer["code"])
    result.output = "" if lines == ["(empty)"] else "\n".join(lines)
