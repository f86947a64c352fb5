"""Codex's tool calls and their outputs, each of which has several forms."""

import re

from shiftboss_chat.histories.formats.thread import artifact
from shiftboss_chat.histories.formats.tools import Call, Result, as_json
from shiftboss_chat.histories.formats.values import (
    exit_status,
    first_string,
    mapping,
    mappings,
    parsed,
    string,
    strings,
)
from shiftboss_chat.histories.readers import Record

CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")

_HEADER = re.compile(
    r"(?:(?:Exit code|Wall time|Duration|Chunk ID|Total output lines|Original token count):.*\n"
    r"|Process (?:exited|running) with .*\n){1,8}Output:(?:\n|\Z)"
)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,9})$", re.MULTILINE)
# An output has no failure flag, so failures are recognised by these prefixes.
_FAILURES = (
    *("apply_patch verification failed", "patch rejected", "exec command rejected"),
    *("failed to parse function arguments", "failed in sandbox", "execution error"),
    *("unsupported call", "aborted by user"),
)


def call_in(item: Record, fallback_key: str, directory: str) -> Call:
    name = string(item.get("name")) or string(item.get("type")).removesuffix("_call")
    given = item.get("arguments") or item.get("action") or item.get("input")
    if isinstance(given, str):
        arguments = mapping(parsed(given)) if "arguments" in item else {}
        arguments = arguments or ({"input": given} if given != "{}" else {})
    else:
        arguments = mapping(given)
    match strings(arguments.get("command")):
        case ["apply_patch", patch]:
            name, arguments = "apply_patch", {"input": patch}
    return Call(string(item.get("call_id")) or fallback_key, name, arguments, directory)


def result_in(output: object) -> Result:
    if isinstance(output, dict):
        return _structured(output) or result_in(output.get("content"))
    if isinstance(output, list):
        return _of_blocks(mappings(output))
    text = string(output)
    if text.startswith("{") and (result := _structured(mapping(parsed(text)))):
        return result
    if text.startswith("[{"):  # An MCP server's blocks, images among them.
        blocks = mappings(parsed(text))
        if blocks and all(_is_media(block) or block.get("type") == "text" for block in blocks):
            return _of_blocks(blocks)
    return of_text(text)


def of_text(text: str) -> Result:
    if header := _HEADER.match(text):
        code = _EXIT_CODE.search(header[0])
        return Result(text[header.end() :], exit_code=int(code[1]) if code else None)
    return Result(text, failed=text.startswith(_FAILURES))


def _structured(output: Record) -> Result | None:
    match output:
        case {"output": str(text), **rest} if rest.keys() <= {"metadata"}:
            code = exit_status(mapping(output.get("metadata")).get("exit_code"))
            return Result(text, exit_code=code)
        case {"content": str(text), "success": bool(succeeded)}:
            return Result(text, failed=not succeeded)
        case {"answers": dict(answers)}:
            return Result(as_json(output), answers=answers)
        case {"agent_id": str(agent_id)}:
            return Result(as_json(output), subagent_own_id=agent_id)
    return None


def _is_media(block: Record) -> bool:
    return block.get("type") in ("input_image", "image", "audio")


def _of_blocks(blocks: list[Record]) -> Result:
    result = of_text("\n".join(filter(None, (string(block.get("text")) for block in blocks))))
    result.attachments = [
        artifact("", first_string(block, "mimeType", "mime_type"), string(block.get("image_url")))
        for block in blocks
        if _is_media(block)
    ]
    return result
