"""Marks for the places where a common word meets the next word.

The trigrams of a phrase of common words are in most long texts, so they rule out few of them. The
six bytes around one of its spaces are far rarer. They are hashed into an artificial trigram.
Everything here is part of the stored format.
"""

import re
import zlib

# The last two letters of the commonest English words. A query may begin in the middle of a word.
_ENDINGS = b" a|an|as|at|be|by|he|if|in|is|it|nd|of|on|or|ot|to"
# It begins with the space, since a pattern that begins with alternatives is four times slower.
_PAIR = re.compile(b" (?=[a-z])(?<=(%s) )(?=(...))" % _ENDINGS, re.DOTALL)
_FIRST_MARK, _MARKS = 0x4000, 0x2000
_PADDING = "\x03\x03"


def pair_marks(text: bytes) -> dict[bytes, str]:
    """Map each such place in a folded text to its trigram."""
    pairs = map(b" ".join, dict.fromkeys(_PAIR.findall(text)))
    return {pair: _PADDING + chr(_FIRST_MARK + zlib.crc32(pair) % _MARKS) for pair in pairs}


def joined_marks(text: bytes | None) -> str:
    """Return what follows a text in the index. SQLite gives None for an empty slice."""
    return "".join(pair_marks(text or b"").values())
