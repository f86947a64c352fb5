"""Finds the tasks in Markdown: its open top-level items or, with no list, its sections.

The parser only maps lines to blocks. Prompts are taken from the source lines, as written.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from shiftboss_cli.args.task_files.lines import COMMENT, Prompt, TaskText
from shiftboss_cli.args.task_files.wrapped_prose import ends_sentence, first_continuation
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size

# With `reference` disabled, a link definition is a paragraph, so it is reported like other text.
_PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).disable(["inline", "reference"])
_ITEM, _HEADING, _PARAGRAPH = "list_item_open", "heading_open", "paragraph_open"
_TITLE_CHARACTERS = 80

_FRONT_MATTER_KEY = re.compile(r"[\w\"' -]+[:=]")
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Non-standard list markers, as from notes apps: other bullets, unusual spaces, or a bare checkbox.
_LOOSE_MARKER = re.compile(r"[•◦▪‣●]\s*|[-*+][\xa0\u3000]|[-*+]?(?=\[[ xX]?\]\s|[☐☑☒✅])")
_COMMENTED_ITEM = re.compile(r"#\s*[-*+]\s")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")
_OPEN_BOX = re.compile(r"(?:\[\s?\](?![(\[])|☐)\s*")
_TICKED_BOX = re.compile(r"\[ ?[xX✓✔~-] ?\](?![(\[])|[☑☒✅]")
_STRUCK_OUT = re.compile(r"[*_]*(?:~~.+?~~|<(?:s|del|strike)>)", re.DOTALL)
_ONLY_CODE = re.compile(r"(`{3,}+|~{3,}+)[^\n]*\n(.*)\n\1|`([^`]+)`", re.DOTALL)


@dataclass(frozen=True)
class _Block:
    """A top-level block, or an item of a top-level list."""

    kind: str
    span: range
    level: int = 0  # The heading level, if this is a heading.
    heading: str = ""


class MarkdownTasks:
    def __init__(self, file: TaskText, *, declared: bool, commands: bool) -> None:
        """Set `declared` for a Markdown file name, and `commands` if prompts go to a shell."""
        self._file = file
        self._declared = declared
        self._commands = commands
        self._bytes_left = MAX_MESSAGE_BYTES

    def read(self) -> list[Prompt]:
        file = self._file
        file.lines = textwrap.dedent("\n".join(file.lines)).split("\n")
        has_front_matter = self._skip_front_matter()
        tokens = self._parse()
        if self._tidy(tokens):
            tokens = self._parse()  # A comment may have split an item in two.
        blocks = _blocks(tokens)
        if any(block.kind == _ITEM for block in blocks):
            if not (self._declared or has_front_matter):
                self._refuse_prompts_beside_list(blocks)
            return self._items(blocks)
        if self._has_sections(blocks, self._declared or has_front_matter):
            return self._sections(blocks)
        for block in blocks:
            if block.kind == "fence":
                raise file.error_at(
                    block.span.start,
                    "this code belongs to no task; start each task with a heading, or with"
                    ' "- " and indent its other lines.',
                )
        for token in tokens:
            if token.type == "hr" and token.map:
                file.lines[token.map[0]] = ""
        return file.one_prompt_a_line()

    def _parse(self) -> list[Token]:
        return _PARSER.parse("\n".join(self._file.lines))

    def _text(self, span: range) -> str:
        return "\n".join(self._file.lines[span.start : span.stop]).strip("\n").rstrip()

    def _skip_front_matter(self) -> bool:
        lines = [line.rstrip() for line in self._file.lines]
        start = next((n for n, line in enumerate(lines) if line), 0)
        if lines[start] not in ("---", "+++"):
            return False
        ends = (n for n in range(start + 1, len(lines)) if lines[n] in (lines[start], "..."))
        end = next(ends, start)
        inside = (line for line in lines[start + 1 : end] if line and not line.startswith("#"))
        if not _FRONT_MATTER_KEY.match(next(inside, "")):
            return False  # Not front matter, but horizontal rules.
        self._file.skip(range(start, end + 1), "front matter")
        return True

    def _tidy(self, tokens: Sequence[Token]) -> bool:
        """Outside code, remove comments and normalize list markers. Return whether any changed."""
        file = self._file
        before = list(file.lines)
        for token in tokens:
            span = range(*token.map or (0, 0))
            if token.type == "html_block":
                self._remove_comments(span)
            for index in span if token.type == "inline" else ():
                line, one = file.lines[index].rstrip(), range(index, index + 1)
                may_be_heading = self._declared or line.lstrip("#")[:1].isspace()
                if _COMMENTED_ITEM.match(line) or (COMMENT.match(line) and not may_be_heading):
                    file.skip(one, "a comment")
                    continue
                # Remove only a trailing comment. One inside a sentence is probably part of the
                # prompt.
                if line.endswith("-->") and (start := line.rfind("<!--")) >= 0:
                    file.note(one, "skipped a comment", line[start:])
                    file.lines[index] = line = line[:start].rstrip()
                if marker := _LOOSE_MARKER.match(line):
                    file.lines[index] = f"- {line[marker.end() :]}"
        return file.lines != before

    def _remove_comments(self, span: range) -> None:
        text = "\n".join(self._file.lines[span.start : span.stop])
        index, counted_to = span.start, 0
        for found in _HTML_COMMENT.finditer(text):
            index, counted_to = index + text.count("\n", counted_to, found.start()), found.start()
            lines = range(index, index + found[0].count("\n") + 1)
            self._file.note(lines, "skipped a comment", found[0])
        left = _HTML_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
        self._file.lines[span.start : span.stop] = [line.rstrip() for line in left.split("\n")]

    def _refuse_prompts_beside_list(self, blocks: Sequence[_Block]) -> None:
        """Reject an unindented line next to a list item, since it could be a separate prompt."""
        lines = self._file.lines
        bare = [
            block.span[-1]
            for block, following in pairwise(blocks)
            if (block.kind, following.kind) == (_PARAGRAPH, _ITEM)
            and block.span.stop == following.span.start
            and not lines[block.span[-1]].rstrip().endswith(":")
        ]
        bare += [
            index
            for block in blocks
            for index in (block.span[1:] if block.kind == _ITEM else ())
            if lines[index][:1].strip() and not first_continuation(lines[index - 1 : index + 1])
        ]
        if bare:
            raise self._file.error_at(
                min(bare),
                "it is unclear whether this line beside a list is a task. If so, start it with"
                ' "- "; if it belongs to the item above, indent it; if it is for all the items'
                " below, put a blank line after it.",
            )

    def _items(self, blocks: Sequence[_Block]) -> list[Prompt]:
        prompts = []
        # The text that precedes an item, by heading level: in its own and in enclosing sections.
        above: dict[int, list[range]] = {0: []}
        used: dict[range, None] = {}
        level, after_item = 0, False
        for block in blocks:
            if block.kind == _HEADING:
                level = block.level
                above = {outer: text for outer, text in above.items() if outer < level}
                above[level] = []
                self._file.skip(block.span, "a heading")
            elif block.kind != _ITEM:
                if after_item:
                    # That text introduced the previous list, as in "Backend:".
                    del above[level][-1:]
                above[level].append(block.span)
            elif text := self._open(block.span, self._item_text(block.span), "item"):
                shared = [] if self._commands else [s for spans in above.values() for s in spans]
                used |= dict.fromkeys(shared)
                prompts.append(self._prompt(block.span.start, text, shared))
            after_item = block.kind == _ITEM
        for block in blocks:
            if block.span in used:
                self._file.note(block.span, "added to the tasks below it")
            elif block.kind != _ITEM:
                self._file.skip(block.span, "text that is in no item")
        return prompts

    def _item_text(self, span: range) -> str:
        first, *rest = self._text(span).split("\n")
        marker = _MARKER.match(first)
        assert marker
        indent = re.compile(rf"^(?: {{1,{marker.end()}}}|\t)")
        return "\n".join([first[marker.end() :], *(indent.sub("", line) for line in rest)]).strip()

    def _open(self, span: range, text: str, noun: str) -> str:
        """Return the text without its checkbox, or "" if it is ticked, struck out or empty."""
        if box := _OPEN_BOX.match(text):
            text = text[box.end() :]
        if _TICKED_BOX.match(text):
            self._file.skip(span, f"a ticked {noun}")
        elif _STRUCK_OUT.match(text):
            self._file.skip(span, f"a struck-out {noun}")
        elif not text:
            self._file.skip(span, f"an empty {noun}")
        else:
            return text
        return ""

    def _has_sections(self, blocks: Sequence[_Block], declared: bool) -> bool:
        """Return whether lines that start with # are section headings, rather than comments."""
        levels = {block.level for block in blocks if block.kind == _HEADING}
        if not levels or any(block.kind == "fence" for block in blocks):
            return bool(levels)
        wrapped = self._file.first_wrapped_line() is not None
        bodies: list[list[str]] = [[]]
        for block in blocks:
            if block.kind == _HEADING:
                bodies.append([])
            else:
                bodies[-1] += self._text(block.span).split("\n")
        several_lines = any(len(body) > 1 for body in bodies)
        spaced = all(one.span.stop < following.span.start for one, following in pairwise(blocks))
        if not declared:
            one_each = spaced and any(bodies) and not (bodies[0] or several_lines)
            return levels != {1} and (wrapped or one_each)
        if wrapped or levels != {1}:
            return True
        if bodies[0] and not spaced:  # A # line in the middle of a run of prompts.
            return False
        in_sentences = any(ends_sentence(line.rstrip()) for body in bodies for line in body)
        return in_sentences or not several_lines

    def _sections(self, blocks: Sequence[_Block]) -> list[Prompt]:
        file = self._file
        headings = [block for block in blocks if block.kind == _HEADING]
        if headings[1:] and headings[0].level == 1 < min(h.level for h in headings[1:]):
            file.skip(headings.pop(0).span, "a heading")  # The title of the whole file.
        tops = [headings[0]]
        for block in headings[1:]:
            if block.level <= tops[-1].level:
                tops.append(block)
        introduction = range(tops[0].span.start)
        shared = [introduction] if self._text(introduction) and not self._commands else []
        what = "added to the tasks below it" if shared else "skipped text that is in no section"
        file.note(introduction, what)
        ends = [*(top.span.start for top in tops[1:]), len(file.lines)]
        bodies = [
            self._text(range(top.span.stop, end)) for top, end in zip(tops, ends, strict=True)
        ]
        only_headings = not any(bodies) and tops[0].level > 1
        prompts = []
        for top, end, body in zip(tops, ends, bodies, strict=True):
            span = range(top.span.start, end)
            if not (body or only_headings):
                file.skip(span, "a heading with nothing under it")
            elif heading := self._open(span, top.heading or "Untitled", "section"):
                text = body if self._commands and body else f"{heading}\n\n{body}".strip()
                prompts.append(self._prompt(span.start, text, shared, heading))
        return prompts

    def _prompt(self, index: int, text: str, shared: Sequence[range], title: str = "") -> Prompt:
        # Strip the backticks, which a shell would treat as command substitution.
        if self._commands and (code := _ONLY_CODE.fullmatch(text)):
            text = code[2] or code[3] or ""
        if shared:  # Otherwise every task's title would be the first line of the shared text.
            title = title or text.partition("\n")[0]
        text = "\n\n".join([*map(self._text, shared), text])
        self._bytes_left -= len(text)
        if self._bytes_left < 0:
            most = format_size(MAX_MESSAGE_BYTES)
            raise self._file.error_at(
                index, f"with the text above them the tasks are over {most}; split the file."
            )
        return Prompt(index, text, one_line(title, _TITLE_CHARACTERS))


def _blocks(tokens: Sequence[Token]) -> list[_Block]:
    blocks = []
    for position, token in enumerate(tokens):
        if not token.map or token.type in ("bullet_list_open", "ordered_list_open", "hr"):
            continue
        if token.type == _HEADING and token.level == 0:
            heading = tokens[position + 1].content
            blocks.append(_Block(_HEADING, range(*token.map), int(token.tag[1]), heading))
        elif token.level == (1 if token.type == _ITEM else 0):
            blocks.append(_Block(token.type, range(*token.map)))
    return blocks
