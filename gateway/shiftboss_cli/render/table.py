"""Tables that fit the terminal.

rich's tables are too slow for `ps`: they take 30 times as long, which is a second for 1,000 rows.
"""

import re
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import click

from shiftboss_cli.render.output import styled
from shiftboss_common.text.plain import plain

_GAP = "  "
_NARROWEST = 8
_LABEL_WIDTH = 14
# Latin and Cyrillic letters, dashes, quotes and the "…" that ends a long title.
_ONE_COLUMN_EACH = re.compile("[ -~¡-¬®-ɏЀ-ҁ‐-‧]*")


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[str | Cell]],
    *,
    cut: Collection[str] = (),
    wrap: str = "",
    right: Collection[str] = (),
) -> None:
    """Print rows. On a narrow terminal the `cut` columns end in "…" and `wrap` takes more lines.

    Nothing is cut in a pipe. The `right` columns are aligned to the right, for figures.
    """
    cells = [[_clean(cell) for cell in row] for row in rows]
    widths = [
        max([len(header), *(width_of(row[n].text) for row in cells)])
        for n, header in enumerate(headers)
    ]
    if sys.stdout.isatty():
        flexible = [n for n, header in enumerate(headers) if header in cut or header == wrap]
        _narrow(widths, flexible, shutil.get_terminal_size().columns)
    head = (
        header.rjust(width) if header in right else _cut(header, width).ljust(width)
        for header, width in zip(headers, widths, strict=True)
    )
    lines = [styled(_GAP.join(head).rstrip(), bold=True)]
    for row in cells:
        columns = [
            _wrap(cell.text, width)
            if header == wrap
            else [cell.text.rjust(width) if header in right else _cut(cell.text, width)]
            for header, cell, width in zip(headers, row, widths, strict=True)
        ]
        for n in range(max(map(len, columns))):
            texts = (column[n] if n < len(column) else "" for column in columns)
            parts = (
                (styled(text, fg=cell.colour) if cell.colour else text)
                + " " * (width - width_of(text))
                for text, cell, width in zip(texts, row, widths, strict=True)
            )
            lines.append(_GAP.join(parts).rstrip())
    click.echo("\n".join(lines))


def print_facts(facts: Mapping[str, str | Cell]) -> None:
    """Print each value that is not empty beside its label, wrapped to fit a terminal."""
    room = max(shutil.get_terminal_size().columns - _LABEL_WIDTH, _NARROWEST)
    for label, value in facts.items():
        text, colour = value if isinstance(value, Cell) else (value, None)
        lines = plain(text).strip("\n").split("\n")
        if sys.stdout.isatty():
            # Wrapping takes quadratic time, and does not help a line that fills the screen.
            fitted = (_wrap(line, room) if len(line) < 2000 else [line] for line in lines)
            lines = [part for parts in fitted for part in parts]
        if text := f"\n{'':{_LABEL_WIDTH}}".join(lines):
            click.echo(f"{label:{_LABEL_WIDTH}}{styled(text, fg=colour) if colour else text}")


def _clean(cell: str | Cell) -> Cell:
    text, colour = cell if isinstance(cell, Cell) else (cell, None)
    return Cell(" ".join(plain(text).split()), colour)


def _narrow(widths: list[int], flexible: list[int], columns: int) -> None:
    """Shrink the widest flexible column repeatedly, until the table fits."""
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - columns
    while excess > 0 and flexible:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            return
        widths[widest] -= 1
        excess -= 1


def width_of(text: str) -> int:
    if text.isascii() or _ONE_COLUMN_EACH.fullmatch(text):
        return len(text)
    import wcwidth  # Slow to import, and most tables do not need it.

    return wcwidth.width(text)


def _head(text: str, width: int) -> str:
    head = text[:width]
    while width_of(head) > width:
        head = head[:-1]
    return head


def _cut(text: str, width: int) -> str:
    return text if width_of(text) <= width else _head(text, width - 1).rstrip() + "…"


def _wrap(text: str, width: int) -> list[str]:
    lines = []
    while width_of(text) > width:
        line = _head(text, width + 1).rpartition(" ")[0] or _head(text, width)
        lines.append(line)
        text = text[len(line) :].lstrip()
    return [*lines, text]
