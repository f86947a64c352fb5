"""Shows a patch: as it is for a pipe, in colour for a terminal, or as a list of files."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise, zip_longest
from typing import Any

import click

from shiftboss_cli.render.output import styled
from shiftboss_cli.render.table import Cell, print_table, width_of
from shiftboss_common.git.changed_words import Span, changed_spans
from shiftboss_common.git.diff_parser import FileDiff, LineKind, parse_lines
from shiftboss_common.text.verbatim import escape_invisible

_STYLES: dict[LineKind, dict[str, Any]] = {
    LineKind.FILE_HEADER: {"bold": True},
    LineKind.HUNK_HEADER: {"fg": "cyan"},
    LineKind.ADDED: {"fg": "green"},
    LineKind.REMOVED: {"fg": "red"},
    LineKind.CONTEXT: {},
}
_HEADERS = (LineKind.FILE_HEADER, LineKind.HUNK_HEADER)
_CHANGES = (LineKind.ADDED, LineKind.REMOVED)
_LINES_AT_ONCE = 2000
_GUTTER = " | "
_NARROWEST = 10

_Line = list[tuple[str, dict[str, Any]]]  # Pieces of text that are safe to print, with styles.


def print_patch(patch: Iterable[str], *, side_by_side: bool = False) -> None:
    if not (sys.stdout.isatty() or side_by_side):
        # Written as bytes, so that neither the locale nor click alters the patch.
        sys.stdout.buffer.writelines(text.encode() for text in patch)
        sys.stdout.buffer.flush()
        return
    rows = _in_two_columns(patch) if side_by_side else _unified(patch)
    # Git's default: keep colours, and do not page output that fits on one screen.
    os.environ.setdefault("LESS", "FRX")
    click.echo_via_pager(f"{row}\n" for row in rows)


def print_files(files: Iterable[FileDiff]) -> None:
    rows: list[list[str | Cell]] = [
        [
            Cell(f"+{file.added_lines:,}", "green"),
            Cell(f"-{file.removed_lines:,}", "red"),
            escape_invisible(_label(file)),
        ]
        for file in files
    ]
    print_table(["ADDED", "REMOVED", "FILE"], rows, wrap="FILE", right=["ADDED", "REMOVED"])


def _label(file: FileDiff) -> str:
    notes = (
        "new" if file.created_with_mode else "",
        "deleted" if file.deleted_with_mode else "",
        f"mode {file.changed_to_mode[-3:]}" if file.changed_to_mode else "",
        f"renamed from {file.renamed_from}" if file.renamed_from else "",
        f"copied from {file.copied_from}" if file.copied_from else "",
        "binary" if file.binary else "",
    )
    text = ", ".join(filter(None, notes))
    return f"{file.path} ({text})" if text else file.path


def _unified(patch: Iterable[str]) -> Iterator[str]:
    return (_shown(line) for block in _blocks(patch) for _, line in block)


def _in_two_columns(patch: Iterable[str]) -> Iterator[str]:
    width = max((shutil.get_terminal_size().columns - len(_GUTTER)) // 2, _NARROWEST)
    for block in _blocks(patch):
        if block[0][0] in _HEADERS:
            yield from (_shown(line) for _, line in block)
            continue
        old = [line for kind, line in block if kind is not LineKind.ADDED]
        new = [line for kind, line in block if kind is not LineKind.REMOVED]
        for pair in zip_longest(old, new):
            for left, right in zip_longest(*(_wrapped(line or [], width) for line in pair)):
                padding = " " * (width - sum(width_of(text) for text, _ in left or []))
                yield f"{_shown(left or [])}{padding}{_GUTTER}{_shown(right or [])}"


def _blocks(patch: Iterable[str]) -> Iterator[list[tuple[LineKind, _Line]]]:
    """Yield the runs of header lines, of changed lines and of context, with words marked."""
    runs = groupby(parse_lines(patch), lambda line: (line[0] in _HEADERS, line[0] in _CHANGES))
    for (_, is_change), run in runs:
        while block := list(islice(run, _LINES_AT_ONCE)):
            spans = changed_spans([text for _, text in block]) if is_change else {}
            yield [(k, _marked(k, text, spans.get(n, ()))) for n, (k, text) in enumerate(block)]


def _marked(kind: LineKind, text: str, spans: Sequence[Span]) -> _Line:
    cuts = [0, *(offset for span in spans for offset in span), len(text)]
    styles = _STYLES[kind], _STYLES[kind] | {"reverse": True}
    return [(escape_invisible(text[a:b]), styles[n % 2]) for n, (a, b) in enumerate(pairwise(cuts))]


def _wrapped(line: _Line, width: int) -> list[_Line]:
    """Break a line into rows. Cutting it off would hide a change."""
    rows: list[_Line] = [[]]
    used = 0
    for text, style in line:
        piece = ""
        for character in text.replace("\t", "    "):
            if used + width_of(character) > width:
                rows[-1].append((piece, style))
                rows.append([])
                piece, used = " ", 1
            piece, used = piece + character, used + width_of(character)
        rows[-1].append((piece, style))
    return rows


def _shown(line: _Line) -> str:
    return "".join(styled(text, **style) for text, style in line)
