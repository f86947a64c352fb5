"""Shows text that a person is asked to vouch for, so that no part of it can hide.

`plain` will not do here: it drops escape sequences, and a shell would still run what they hold.
"""

import re

# Printable by Unicode's account, but drawn as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile("[^\n\t -~]")
_SPACES = re.compile(" {41,}")
_EMPTY_LINES = re.compile(r"\n(?: *\n){4,}")


def spelled_out(text: str) -> str:
    """Name each character that would not be seen."""
    return _UNUSUAL.sub(_shown, text)


def visible(text: str) -> str:
    """Spell the text out, and count padding instead of printing it."""
    text = spelled_out(text).expandtabs(4)
    text = _EMPTY_LINES.sub(_counted_lines, text)
    return _SPACES.sub(lambda found: f" <{len(found[0]):,} spaces> ", text)


def _shown(found: re.Match[str]) -> str:
    character = found[0]
    seen = character.isprintable() and not _BLANK.match(character)
    return character if seen else f"<U+{ord(character):04X}>"


def _counted_lines(found: re.Match[str]) -> str:
    count = found[0].count("\n") - 1
    return f"\n<{count:,} empty lines>\n"
