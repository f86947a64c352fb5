"""Formats a conversation as Markdown, escaped so that its content cannot become markup."""

import re
from urllib.parse import quote

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import (
    APPROVAL_STATE_DENIED,
    APPROVAL_STATE_WITHDRAWN,
    TOOL_STATUS_FAILED,
    Item,
)
from shiftboss_cli.render.output import local_time
from shiftboss_common.contracts import artifacts
from shiftboss_common.contracts.item_text import Role, readable_parts
from shiftboss_common.text.plain import plain

_LANGUAGES = {Role.COMMAND: "sh", Role.DIFF: "diff"}
_BOXES = {Role.TODO_OPEN: "[ ]", Role.TODO_ACTIVE: "[ ] (under way)", Role.TODO_DONE: "[x]"}
_NOT_GRANTED = {
    APPROVAL_STATE_DENIED: "Denied",
    APPROVAL_STATE_WITHDRAWN: "Withdrawn with no answer",
}
_MARKUP = re.compile(r"[\\`*_\[\]<>&#|~$!]")
_BACKTICKS = re.compile("`{3,}")


def heading(conversation: Conversation) -> str:
    facts = {
        "Conversation": conversation.id,
        "Continues": conversation.continued_conversation_id,
        "Agent": conversation.agent,
        "Model": conversation.model,
        "Machine": conversation.machine,
        "Directory": conversation.directory,
        "Began": local_time(conversation.create_time),
    }
    lines = (f"- {name}: {_inline(value)}" for name, value in facts.items() if value)
    return "\n".join([f"# {_inline(conversation.title or conversation.id)}", "", *lines])


def section(item: Item, saved_as: str = "") -> str:
    """Format an item. `saved_as` is the relative path of an artifact's file, if it was saved."""
    kind = (item.WhichOneof("body") or "item").replace("_", " ").capitalize()
    undone = " (undone)" if item.undone else ""
    blocks = [f"## {item.seq}. {kind}{undone}, {local_time(item.create_time)}"]
    for role, text in readable_parts(item):
        if role in _BOXES:
            blocks.append(f"- {_BOXES[role]} {_inline(text)}")
        elif role in (Role.TITLE, Role.PATH) and "\n" not in text:
            blocks.append(f"### {_inline(text)}")
        else:
            blocks.append(_fenced(text, _LANGUAGES.get(role, "text")))
    if item.HasField("artifact"):
        blocks.append(_inline(artifacts.describe(item.artifact)))
    if saved_as:
        mark = "!" if artifacts.is_picture(item.artifact) else ""
        address = quote(saved_as, errors="surrogateescape")
        blocks.append(f"{mark}[{_inline(artifacts.file_name(item))}]({address})")
    if outcome := _NOT_GRANTED.get(item.approval.state):
        blocks.append(f"{outcome}: {_inline(item.approval.title) or 'a request'}")
    if item.tool.exit_code:
        blocks.append(f"It exited with {item.tool.exit_code}.")
    elif item.tool.status == TOOL_STATUS_FAILED:
        blocks.append("It failed.")
    return "\n\n".join(blocks)


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(plain(text).split()))


def _fenced(text: str, language: str) -> str:
    """Put text in a code fence that is longer than any run of backticks in the text."""
    fence = "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"
