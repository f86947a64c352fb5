"""Lays out, for a terminal, text that a person is asked to vouch for."""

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
    """Return rows behind a margin, so that none can pass for the words of Shiftboss itself."""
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
