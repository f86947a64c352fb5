"""The readable text of an expanded item. Search, match counts and every display use only this."""

import enum
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from shiftboss.chat.v1 import item_pb2
from shiftboss_common.text.plain import encodable, plain

_DATA_URI = re.compile(r"data:[\w.+/-]{0,100};base64,[A-Za-z0-9+/]+=*")
# Requiring mixed case and digits excludes a long word, a hash, or one letter repeated as a divider.
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/]{256,}={0,2}")


class Role(enum.Enum):
    """The kind of a part, by which a display styles it."""

    TEXT = enum.auto()
    TITLE = enum.auto()
    PATH = enum.auto()
    DIFF = enum.auto()
    COMMAND = enum.auto()
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    TODO_OPEN = enum.auto()
    TODO_ACTIVE = enum.auto()
    TODO_DONE = enum.auto()
    QUESTION = enum.auto()
    ANSWER = enum.auto()


class Part(NamedTuple):
    role: Role
    text: str


_TODO_ROLES = {
    item_pb2.TODO_STATUS_IN_PROGRESS: Role.TODO_ACTIVE,
    item_pb2.TODO_STATUS_COMPLETED: Role.TODO_DONE,
}


def readable_parts(item: item_pb2.Item) -> list[Part]:
    """Return an item's non-empty pieces of text in reading order, without control sequences."""
    return [Part(role, text) for role, raw in _raw_parts(item) if (text := plain(raw))]


def readable_text(item: item_pb2.Item) -> str:
    """Return the parts as one text, each starting on a line of its own."""
    return "\n".join(part.text for part in readable_parts(item))


def _raw_parts(item: item_pb2.Item) -> Iterator[tuple[Role, str]]:
    match body := item.WhichOneof("body"):
        case None:
            return
        case "tool":
            yield from _tool_parts(item.tool)
        case "todos":
            for todo in item.todos.entries:
                yield _TODO_ROLES.get(todo.status, Role.TODO_OPEN), todo.text
        case "approval":
            yield from _approval_parts(item.approval)
        case "artifact":
            yield Role.TITLE, item.artifact.title
        case _:
            yield Role.TEXT, getattr(item, body).text


def _tool_parts(tool: item_pb2.ToolCall) -> Iterator[tuple[Role, str]]:
    # Many agents use the command as the call's title. Do not show that text twice.
    if tool.diffs or tool.title != tool.command:
        yield Role.TITLE, tool.title
    if tool.diffs:
        for diff in tool.diffs:
            yield Role.PATH, diff.path
            yield Role.DIFF, diff.patch
        return
    if tool.command:
        yield Role.COMMAND, tool.command
    else:
        yield Role.INPUT, tool.prompt or _input_text(tool.input_json)
    yield Role.OUTPUT, tool.output


def _approval_parts(approval: item_pb2.Approval) -> Iterator[tuple[Role, str]]:
    # A granted or denied permission has no text, since its tool call shows the same information.
    if approval.state in (item_pb2.APPROVAL_STATE_PENDING, item_pb2.APPROVAL_STATE_ANSWERED):
        yield Role.TITLE, approval.title
        for question in approval.questions:
            yield Role.QUESTION, question.text
            yield Role.ANSWER, question.answer


def _input_text(input_json: str) -> str:
    """Return the strings and numbers in a tool's input, one to a line, without their names."""
    try:
        parsed = json.loads(input_json, parse_int=str, parse_float=str, parse_constant=str)
        return encodable("\n".join(filter(None, _values(parsed))))
    except (ValueError, RecursionError):
        return input_json


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    elif isinstance(value, str) and not _BASE64.fullmatch(value):
        yield _DATA_URI.sub("", value)
