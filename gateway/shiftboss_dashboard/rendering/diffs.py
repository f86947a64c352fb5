"""Renders unified diffs, with line numbers, syntax highlighting and changed words."""

import itertools
import re
from collections.abc import Iterator

from markupsafe import Markup, escape

from shiftboss_common.git.changed_words import Span, changed_spans
from shiftboss_common.git.diff_parser import FileDiff
from shiftboss_common.text.verbatim import escape_invisible
from shiftboss_dashboard.rendering import code, marks, words

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")
_KINDS = {"+": "added", "-": "removed"}
_ORDINARY_MODE = "100644"


def remarks(file: FileDiff) -> list[str]:
    """Return the tags to show beside a file's name, worded like git's header lines."""
    tags = []
    for event, mode in (("new", file.created_with_mode), ("deleted", file.deleted_with_mode)):
        if mode:
            tags.append(f"{event} file" if mode == _ORDINARY_MODE else f"{event} file mode {mode}")
    if file.changed_to_mode:
        tags.append(f"new mode {file.changed_to_mode}")
    if file.renamed_from:
        tags.append(f"rename from {escape_invisible(file.renamed_from)}")
    before, after = _line_endings(file.hunk_lines)
    if before and after and before != after:
        tags.append(f"line endings {before} to {after}")
    if file.binary:
        old = "/dev/null" if file.created_with_mode else f"a/{file.renamed_from or file.path}"
        new = "/dev/null" if file.deleted_with_mode else f"b/{file.path}"
        tags.append(escape_invisible(f"Binary files {old} and {new} differ"))
    return tags


def file_to_html(file: FileDiff, *, coloured: bool = True) -> Markup:
    patch = "".join(f"{line}\n" for line in file.hunk_lines)
    return to_html(patch, file.path if coloured else "", by_word=True)


def to_html(patch: str, path: str = "", query: str = "", *, by_word: bool = False) -> Markup:
    """Return a patch as HTML.

    Invisible characters are spelled out, since a reviewer must see everything that would run. If
    `query` matches, the text is left as it is and the matches are highlighted instead.
    """
    searched = marks.count(patch, query)
    # A carriage return is noise only in a file that has it on every line, before and after.
    is_crlf = _line_endings(patch.split("\n")) == ("CRLF", "CRLF")
    shown = patch.replace("\r\n", "\n") if is_crlf else patch
    lines = (patch if searched else escape_invisible(shown)).split("\n")
    if not lines[-1]:
        lines.pop()
    if searched:
        rendered = [marks.in_text(line, query) for line in lines]
    else:
        rendered = list(_coloured(lines, code.language_of(path)))
    changed = changed_spans(lines) if by_word else {}
    rows = "".join(
        _row(*numbers, html, changed.get(index))
        for index, (numbers, html) in enumerate(zip(numbered(lines), rendered, strict=False))
    )
    return Markup(f'<div class="patch" tabindex="0"><div>{rows}</div></div>')


def _row(kind: str, old: str, new: str, html: Markup, changed: list[Span] | None) -> str:
    attributes = f'class="{kind}" data-line="{new or old}"'
    if old and new:
        attributes += f' data-old="{old}"'
    if changed is None:
        return f"<div {attributes}>{html}</div>"
    return f"<div {attributes} data-paired>{words.mark(html, changed)}</div>"


def _line_endings(lines: list[str]) -> tuple[str, str]:
    """Return the endings of the old lines and of the new: "LF", "CRLF", "mixed", or "" for none."""
    ended = [
        line
        for line, following in zip(lines, [*lines[1:], ""], strict=False)
        if not following.startswith("\\")  # "\ No newline at end of file"
    ]

    def of(*prefixes: str) -> str:
        found = {"CRLF" if line[-1] == "\r" else "LF" for line in ended if line[:1] in prefixes}
        return "mixed" if len(found) > 1 else "".join(found)

    return of(" ", "-"), of(" ", "+")


def _is_code(line: str) -> bool:
    return line[:1] in "+- "


def _coloured(lines: list[str], language: str) -> Iterator[Markup]:
    """Colour each hunk by itself, since a string or comment may end in the lines between two."""
    if sum(map(len, lines)) > code.MAX_CHARACTERS:
        language = ""
    for is_code, group in itertools.groupby(lines, _is_code):
        hunk = list(group)
        source = "\n".join(line[1:] for line in hunk)
        # With an odd number, nothing tells which side of the quotes is the string.
        if not (is_code and language) or source.count('"""') % 2:
            yield from map(escape, hunk)
        else:
            coloured = code.coloured_lines(source, language)
            yield from (escape(line[:1]) + html for line, html in zip(hunk, coloured, strict=True))


def numbered(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each line's CSS class, and its numbers in the old and the new file, or ""."""
    old = new = None
    for line in lines:
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
        kind = _KINDS.get(line[:1], "kept")
        if not _is_code(line):
            yield "hunk", "", ""
        elif old is None or new is None:
            yield "hunk" if line.startswith(("+++ ", "--- ")) else kind, "", ""
        else:
            yield kind, "" if kind == "added" else str(old), "" if kind == "removed" else str(new)
            old, new = old + (kind != "added"), new + (kind != "removed")
