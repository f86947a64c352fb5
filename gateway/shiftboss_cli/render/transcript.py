"""Prints a conversation's items. When an item is updated, only its new part is printed."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import click

from shiftboss.chat.v1.item_pb2 import (
    APPROVAL_STATE_DENIED,
    APPROVAL_STATE_PENDING,
    APPROVAL_STATE_WITHDRAWN,
    ORIGIN_ORCHESTRATOR,
    ORIGIN_SYSTEM,
    TOOL_STATUS_FAILED,
    Item,
    Text,
)
from shiftboss_cli.render.output import styled
from shiftboss_common.contracts import artifacts
from shiftboss_common.contracts.item_text import Role, readable_parts, readable_text
from shiftboss_common.text.plain import one_line


class _Style(NamedTuple):
    lead: str = ""  # The prefix of the first line. Later lines are indented by its width.
    colour: str | None = None
    bold: bool | None = None
    dim: bool | None = None


class _Block(NamedTuple):
    style: _Style
    text: str
    grows: bool = False  # Whether text is appended. Other blocks are reprinted when they change.


_BARE = _Style()
_SHELL_COMMAND = _Style("$ ", bold=True)
_CONTINUED = _Style("* ", dim=True)
_FAILURE = _Style("  ! ", "red")
_UNDONE = _Style("~ ", "magenta")
_ASKED = _Style("asks: ", "yellow", bold=True)
_FILE = _Style("file: ", "cyan", bold=True)
_ATTACHED = _Style("attached: ", bold=True)
_NOT_GRANTED = {
    APPROVAL_STATE_DENIED: _Style("denied: ", "yellow"),
    APPROVAL_STATE_WITHDRAWN: _Style("withdrawn: ", "yellow"),
}
_BY_KIND = {
    "user": _Style("> ", bold=True),
    "reasoning": _Style("thinking: ", dim=True),
    "plan": _Style("plan: "),
    "note": _Style("note: ", "yellow"),
    "error": _Style("error: ", "red"),
}
_BY_ORIGIN = {
    ORIGIN_ORCHESTRATOR: _Style("orchestrator> ", bold=True),
    ORIGIN_SYSTEM: _Style("system> ", dim=True),
}
_BY_ROLE = {
    Role.TITLE: _Style("* ", "cyan", bold=True),
    Role.PATH: _Style("  ", bold=True),
    Role.DIFF: _Style("    "),
    Role.COMMAND: _Style("  $ ", "cyan"),
    Role.INPUT: _Style("  < ", "cyan"),
    Role.OUTPUT: _Style("    ", dim=True),
    Role.TODO_OPEN: _Style("[ ] "),
    Role.TODO_ACTIVE: _Style("[>] ", bold=True),
    Role.TODO_DONE: _Style("[x] ", dim=True),
    Role.QUESTION: _Style("  ? "),
    Role.ANSWER: _Style("  > ", bold=True),
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_RECENT_ITEMS = 20
_LINE = re.compile(r".*\n|.+")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:[\]PX^_][^\x07\x1b\x9c\n]*\x1b?|[ -/]*)\Z")


class Transcript:
    def __init__(self, *, shell: bool, id: str = "ID") -> None:
        """`id` names the conversation in the commands that are suggested."""
        self._id = id
        self.last_note = ""
        self._shell = shell
        self._unfinished: dict[str, Sequence[_Block]] = {}
        # A conversation can be gigabytes, so only the last few finished items are kept whole.
        self._recent: dict[str, Sequence[_Block]] = {}
        self._hashes: dict[str, int] = {}
        # Output that was printed, but has since moved to the start of the next item.
        self._cut_off = ""
        self._last_id = self._last_kind = ""
        self._last_style: _Style | None = None
        self._mid_line = False

    def show(self, item: Item) -> None:
        self.last_note = item.note.text or self.last_note
        blocks = self._blocks(item)
        shown = self._unfinished.pop(item.id, None) or self._recent.pop(item.id, ())
        if item.undone:
            shown = ()  # Reprint the item, since the marker alone would not show what was undone.
        if self._hashes.get(item.id) != hash(blocks):
            for block in blocks:
                if block not in shown:
                    self._print(item, blocks, block, shown)
        if item.complete and item.id == self._last_id and not item.HasField("command_output"):
            self.end_line()  # A line-buffered reader should not have to wait for the next item.
        self._hashes[item.id] = hash(blocks)
        (self._recent if item.complete else self._unfinished)[item.id] = blocks
        if len(self._recent) > _RECENT_ITEMS:
            del self._recent[next(iter(self._recent))]

    def point_at(self, item: Item) -> None:
        """Print a marker before the item that is shown next."""
        self.end_line()
        if self._last_id:
            click.echo()
        click.echo(styled(f"=== #{item.seq} ===", fg="magenta", bold=True))
        self._last_id = self._last_kind = ""

    def end_line(self) -> None:
        if self._mid_line:
            click.echo()
            self._mid_line = False

    def _blocks(self, item: Item) -> tuple[_Block, ...]:
        kind = item.WhichOneof("body") or ""
        own = _SHELL_COMMAND if self._shell and kind == "user" else _BY_KIND.get(kind, _BARE)
        if kind == "user" and not self._shell:
            own = _BY_ORIGIN.get(item.origin, own)
        parts = readable_parts(item if item.complete else _without_unfinished_escape(item))
        blocks = [
            _Block(_BY_ROLE.get(role, own), text, role in (Role.TEXT, Role.OUTPUT))
            for role, text in parts
        ]
        if item.approval.state == APPROVAL_STATE_PENDING and not item.approval.questions:
            blocks = [block._replace(style=_ASKED) for block in blocks]
        elif outcome := _NOT_GRANTED.get(item.approval.state):
            blocks.append(_Block(outcome, one_line(item.approval.title, 200) or "a request"))
        elif kind == "artifact":
            blocks = self._artifact_blocks(item)
        if item.undone and blocks:
            blocks.insert(0, _Block(_UNDONE, "undone:"))
        if item.tool.exit_code:
            blocks.append(_Block(_FAILURE, f"exited with {item.tool.exit_code}"))
        elif item.tool.status == TOOL_STATUS_FAILED:
            blocks.append(_Block(_FAILURE, "failed"))
        return tuple(blocks)

    def _artifact_blocks(self, item: Item) -> list[_Block]:
        facts = artifacts.describe(item.artifact)
        if artifacts.is_stored(item.artifact):
            facts += f"; `shiftboss export {self._id} --file {item.seq}` saves it"
        title = _Block(_ATTACHED if item.origin else _FILE, readable_text(item) or "untitled")
        return [title, _Block(_BY_ROLE[Role.OUTPUT], facts)]

    def _print(
        self, item: Item, blocks: Sequence[_Block], block: _Block, shown: Sequence[_Block]
    ) -> None:
        earlier = [old.text for old in shown if old.style == block.style and old not in blocks]
        kind = item.WhichOneof("body") or ""
        if kind == "command_output":
            earlier = earlier or [self._cut_off]
            self._cut_off = (
                earlier[0][len(block.text) :] if earlier[0].startswith(block.text) else ""
            )
        start, grew = _new_part(block.text, earlier[0]) if earlier and block.grows else (0, False)
        if start == len(block.text):
            return
        if item.id == self._last_id:
            if not (grew and block.style == self._last_style):
                self.end_line()
        elif not kind == self._last_kind == "command_output":  # Consecutive outputs are one stream.
            self.end_line()
            if self._last_id and not self._shell:
                click.echo()
            if shown and kind == "tool":
                # Tools run concurrently, so say which tool this result belongs to.
                self._write(_CONTINUED, f"{one_line(blocks[0].text, 60)} (continued)\n", True)
        self._write(block.style, block.text[start:], start == 0 or item.id != self._last_id)
        if not block.grows:
            self.end_line()
        self._last_id, self._last_kind, self._last_style = item.id, kind, block.style

    def _write(self, style: _Style, text: str, with_lead: bool) -> None:
        if style == _BARE:
            click.echo(text, nl=False)
        else:
            indent = " " * len(style.lead)
            lead = "" if self._mid_line else style.lead if with_lead else indent
            lines = []
            for line in _LINE.findall(text):
                lines.append(_styled_line(style, lead, line))
                lead = indent
            click.echo("".join(lines), nl=False)
        self._mid_line = not text.endswith("\n")


def _styled_line(style: _Style, lead: str, line: str) -> str:
    content = line.removesuffix("\n")
    is_diff = style == _BY_ROLE[Role.DIFF]
    colour = _DIFF_COLOURS.get(content[:1]) if is_diff else style.colour
    visible = lead + content if content else lead.rstrip()
    return styled(visible, fg=colour, bold=style.bold, dim=style.dim) + line[len(content) :]


def _new_part(text: str, earlier: str) -> tuple[int, bool]:
    """Return the offset from which to print `text`, and whether it only extends `earlier`.

    Text that was rewritten is printed from its first changed line.
    """
    if text.startswith(earlier):
        return len(earlier), True
    if earlier.startswith(text):
        return len(text), False
    pairs = zip(_LINE.findall(text), _LINE.findall(earlier), strict=False)
    return sum(len(line) for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)), False


def _without_unfinished_escape(item: Item) -> Item:
    """Strip an incomplete escape sequence at the end, which would otherwise print as text."""
    kind = item.WhichOneof("body")
    if kind is None:
        return item
    settled = Item()
    settled.CopyFrom(item)
    if kind == "tool":
        settled.tool.output = _UNFINISHED_ESCAPE.sub("", item.tool.output)
    elif isinstance(body := getattr(settled, kind), Text):
        body.text = _UNFINISHED_ESCAPE.sub("", body.text)
    return settled
