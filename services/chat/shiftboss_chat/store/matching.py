"""What it means for text to match a query, and how a match is shown."""

import re

from shiftboss.chat.v1.chat_pb2 import Snippet
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import fold

MIN_QUERY_CHARACTERS = 2
MAX_QUERY_CHARACTERS = 200
_CONTEXT_CHARACTERS = 40
_FOLDED_AT_ONCE = 2048

_WHITE_SPACE = re.compile(r"\s+")


def check_query(query: str) -> None:
    if not MIN_QUERY_CHARACTERS <= len(query) <= MAX_QUERY_CHARACTERS:
        way_out = "add to it" if len(query) < MIN_QUERY_CHARACTERS else "search for a part of it"
        raise InvalidArgument(
            f"A query has {MIN_QUERY_CHARACTERS} to {MAX_QUERY_CHARACTERS} characters, and this"
            f" one has {len(query):,}; {way_out}.",
            reason="QUERY_LENGTH",
        )


def snippet(text: str, start: int, end: int) -> Snippet:
    """Return a match with what surrounds it. Of a long match, the rest counts as context."""
    end = min(end, start + MAX_QUERY_CHARACTERS)
    first, last = max(start - _CONTEXT_CHARACTERS, 0), end + _CONTEXT_CHARACTERS
    return Snippet(
        before=("…" if first else "") + _WHITE_SPACE.sub(" ", text[first:start]),
        match=text[start:end],
        after=_WHITE_SPACE.sub(" ", text[end:last]) + ("…" if last < len(text) else ""),
    )


def first_match(text: str, folded_query: str) -> tuple[int, int]:
    # Fold in pieces, since a single non-ASCII character makes folding a string ten times slower.
    for start in range(0, len(text), _FOLDED_AT_ONCE):
        piece = fold(text[start : start + _FOLDED_AT_ONCE + len(folded_query)])
        if (found := piece.find(folded_query)) >= 0:
            return start + found, start + found + len(folded_query)
    return 0, 0
