"""Renders unified diffs, with line numbers and syntax highlighting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup, escape

from shiftboss_common.text.verbatim import spelled_out
from shiftboss_dashboard.rendering import code, marks

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_PATH = re.compile(r'^(?:\+\+\+ "?b/|rename to "?|--- "?a/)(.*?)"?\t?$', re.MULTILINE)
_BARE_PATH = re.compile(r'^diff --git .* "?b/(.*?)"?$', re.MULTILINE)
_REMARKS = ("new file", "deleted file", "rename from", "new mode", "Binary files")
_KINDS = {"+": "added", "-": "removed"}


@dataclass(frozen=True)
class FileDiff:
    path: str  # Empty for the rest of a file that began on the page before.
    remarks: list[str]
    hunks: str
    added_lines: int
    removed_lines: int


def by_file(patch: str) -> Iterator[FileDiff]:
    """Split what `git diff` prints."""
    for piece in filter(None, _FILE_START.split(patch)):
        header, hunks = "", piece
        if piece.startswith("diff --git "):
            header, sign, rest = piece.partition("\n@@")
            hunks = sign[1:] + rest
        paths = _PATH.findall(header) or _BARE_PATH.findall(header) or [""]
        lines = header.replace("file mode 100644", "file").split("\n")  # An ordinary file's.
        remarks = [line for line in lines if line.startswith(_REMARKS)]
        counts = (f"\n{hunks}".count(f"\n{sign}") for sign in "+-")
        yield FileDiff(paths[-1], remarks, hunks, *counts)


def to_html(patch: str, path: str = "", query: str = "") -> Markup:
    """Return a patch as HTML.

    Invisible characters are spelled out, since a reviewer must see everything that would run. If
    `query` matches, the text is left as it is and the matches are highlighted instead.
    """
    searched = marks.count(patch, query)
    lines = (patch if searched else spelled_out(patch.replace("\r\n", "\n"))).split("\n")
    if not lines[-1]:
        lines.pop()
    if searched:
        rendered = [marks.in_text(line, query) for line in lines]
    else:
        rendered = _coloured(lines, code.language_of(path))
    rows = "".join(
        f'<div class="{kind}" data-line="{number}">{html}</div>'
        for (kind, number), html in zip(_numbered(lines), rendered, strict=False)
    )
    return Markup(f'<div class="patch" tabindex="0"><div>{rows}</div></div>')


def _is_code(line: str) -> bool:
    return line[:1] in "+- "


def _coloured(lines: list[str], language: str) -> list[Markup]:
    source = "\n".join(line[1:] if _is_code(line) else "" for line in lines)
    return [
        escape(line[:1]) + html if _is_code(line) else escape(line)
        for line, html in zip(lines, code.coloured_lines(source, language), strict=False)
    ]


def _numbered(lines: list[str]) -> Iterator[tuple[str, int | str]]:
    """Yield each line's CSS class and number: in the old file if removed, else in the new file."""
    old = new = None
    for line in lines:
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
        if not _is_code(line):
            yield "hunk", ""
        elif old is None or new is None:
            yield "hunk" if line.startswith(("+++ ", "--- ")) else _KINDS.get(line[:1], "kept"), ""
        else:
            kind = _KINDS.get(line[:1], "kept")
            yield kind, old if kind == "removed" else new
            old, new = old + (kind != "added"), new + (kind != "removed")
