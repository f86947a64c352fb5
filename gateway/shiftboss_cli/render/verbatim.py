"""Formats text that the user is asked to approve, with its invisible characters made visible."""

import shutil
import textwrap
import unicodedata

from shiftboss_common.text.verbatim import visible

_FIRST_ROW, _NEXT_ROW = "  | ", "  : "
_NARROWEST = 20


def on_one_line(text: str, limit: int = 160) -> str:
    line = visible(text.strip(" \t\n")).replace("\n", " <newline> ")
    return line if len(line) <= limit else f"{line[:limit]}… <{len(line) - limit:,} more>"


def quoted(text: str, *, wrap: bool) -> list[str]:
    """Return the text's rows with a margin, so that none can be mistaken for Shiftboss's output."""
    room = max(shutil.get_terminal_size().columns - len(_FIRST_ROW), _NARROWEST)
    rows: list[str] = []
    for line in visible(text).strip("\n").split("\n"):
        first, *rest = _wrapped(line, room) if wrap and line else [line]
        rows += [_FIRST_ROW + first, *(_NEXT_ROW + row for row in rest)]
    return rows


def _wrapped(line: str, room: int) -> list[str]:
    wide = any(unicodedata.east_asian_width(character) in "WF" for character in line)
    width = room // 2 if wide else room
    return textwrap.wrap(line, width, drop_whitespace=False, break_on_hyphens=False)
