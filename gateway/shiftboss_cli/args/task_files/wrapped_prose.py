"""Finds a line that continues the one above it, in a file that should have one prompt a line.

Only clear signs count. Prompts are often lower-case with no full stop, and many are shell commands.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

# The usual widths at which editors wrap. A line that is more than _RAGGED_COLUMNS shorter than the
# longest line was ended on purpose.
_WRAP_COLUMNS = range(40, 121)
_RAGGED_COLUMNS = 15
_HANGING_INDENT = 2
_MIN_PROSE_WORDS = 4

_SHELL_CONTINUATION = ("\\", "&&", "||", "|")
_SHELL_SYNTAX = re.compile(r"[|&$<>=]|\s--?\w|^(?:echo|printf)\b")
_CODE_SPAN = re.compile("`[^`]*`")
_SENTENCE_END = re.compile(r"[^\s.][.?!](?:[\"')]?$| +[A-Z])")
_WIDE_COMMAS = ("\uff0c", "\u3001")
_NEVER_LAST = frozenset({"the", "an", "and", "or", "but", "because", "than", "its", "their"})
_NEVER_FIRST = re.compile(r"(?:and|or|but|nor|because|including|of|than|so that|otherwise),? ")


def ends_sentence(line: str) -> bool:
    return line.rstrip("\"')*_").endswith((".", "?", "!", "\u3002"))


def first_continuation(paragraph: Sequence[str]) -> int | None:
    """Return the index of the first of these adjacent lines that continues the line above."""
    lines = [line.strip() for line in paragraph]
    width = max(map(len, lines), default=0)
    last_full_stop = max((n for n, line in enumerate(lines) if _has_full_stop(line)), default=0)
    for index, (above, line) in enumerate(pairwise(lines), 1):
        if not (above and line):
            continue
        if above.rsplit(None, 1)[-1] in _SHELL_CONTINUATION or above.endswith(_WIDE_COMMAS):
            return index
        if not _is_prose(above):
            continue
        if _NEVER_FIRST.match(line) or _stops_mid_sentence(above):
            return index
        if ends_sentence(above) or not line[0].islower():
            continue
        # The remaining cases are ambiguous: a wrapped sentence, or two prompts in different styles.
        written_in_sentences = lines[0][:1].isupper() or _has_full_stop(above)
        hangs = _indent(paragraph[index]) - _indent(paragraph[index - 1]) >= _HANGING_INDENT
        fills_line = width in _WRAP_COLUMNS and len(above) >= width - _RAGGED_COLUMNS
        if written_in_sentences and (hangs or (fills_line and last_full_stop >= index)):
            return index
    return None


def _is_prose(line: str) -> bool:
    return not _SHELL_SYNTAX.search(_CODE_SPAN.sub("", line))


def _stops_mid_sentence(line: str) -> bool:
    words = line.split()
    if line.endswith(":"):
        return line[0].isupper() and len(words) > 1
    return len(words) >= _MIN_PROSE_WORDS and (line.endswith(",") or words[-1] in _NEVER_LAST)


def _has_full_stop(line: str) -> bool:
    return bool(_SENTENCE_END.search(line))


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))
