"""Displays text that a person must approve, so that no part of it is hidden.

`plain` is unsuitable here: it drops escape sequences, but a shell would still run their content.
"""

import re

# Characters that count as printable but are invisible: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile("[^\n\t -~]")
_SPACES = re.compile(" {41,}")
_EMPTY_LINES = re.compile(r"\n(?: *\n){4,}")


def escape_invisible(text: str) -> str:
    """Replace each invisible character with its code point, such as <U+200B>."""
    return _UNUSUAL.sub(_shown, text)


def without_invisible(text: str) -> str:
    """Remove each invisible character, and make each other kind of space an ordinary one."""
    return _UNUSUAL.sub(
        lambda found: found[0] if _is_seen(found[0]) else " " * found[0].isspace(), text
    )


def visible(text: str) -> str:
    """Apply `escape_invisible`, and replace long runs of spaces or empty lines with their count."""
    text = escape_invisible(text).expandtabs(4)
    text = _EMPTY_LINES.sub(_counted_lines, text)
    return _SPACES.sub(lambda found: f" <{len(found[0]):,} spaces> ", text)


def _shown(found: re.Match[str]) -> str:
    character = found[0]
    return character if _is_seen(character) else f"<U+{ord(character):04X}>"


def _is_seen(character: str) -> bool:
    return character.isprintable() and not _BLANK.match(character)


def _counted_lines(found: re.Match[str]) -> str:
    count = found[0].count("\n") - 1
    return f"\n<{count:,} empty lines>\n"
