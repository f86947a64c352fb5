"""Limits how much of a command's output a browser must lay out at once.

Output is never folded, and comes in items of 64 KiB, which can be thousands of lines each.
"""

from collections.abc import Iterable

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_common.text.plain import plain

# Either fills a tall screen, with room to scroll before more is needed.
_LINES = 200
_CHARACTERS = 20_000


def enough(items: Iterable[Item]) -> list[Item]:
    """Take items until their output fills a few screens."""
    taken, lines, characters = [], 0, 0
    for item in items:
        taken.append(item)
        text = plain(item.command_output.text)
        lines, characters = lines + text.count("\n"), characters + len(text)
        if lines > _LINES or characters > _CHARACTERS:
            break
    return taken


def start_of_tail(text: str) -> int:
    """Return where the last few screens of some output begin, at a line's start if there is one."""
    earliest = max(0, len(text) - _CHARACTERS)
    before, *lines = text[earliest:].rsplit("\n", _LINES + 1)
    if len(lines) > _LINES or (earliest and len(before) < _CHARACTERS // 2 and lines):
        return earliest + len(before) + 1
    return earliest
