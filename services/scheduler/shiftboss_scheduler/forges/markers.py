"""The hidden markers at the end of each comment that Shiftboss posts.

Shiftboss posts in the user's name, so only the marker tells its comments from the user's. Anyone
can copy a marker, so check the author before taking a comment for one's own.
"""

import re
from itertools import takewhile

_MARKER = re.compile(r"<!-- shiftboss:([\w:.-]+) -->")


def marked(body: str, *keys: str) -> str:
    """A key holds only letters, digits, colons, dots and dashes."""
    return "\n".join([body, "", *(f"<!-- shiftboss:{key} -->" for key in keys)])


def keys_in(body: str) -> list[str]:
    """Return the keys of the markers that end a comment. One that is quoted does not count."""
    found = map(_MARKER.fullmatch, reversed(body.rstrip().splitlines()))
    return [marker[1] for marker in takewhile(bool, found) if marker][::-1]
