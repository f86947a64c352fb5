"""Keeps text that is posted on a forge from mentioning people, or from closing issues."""

import re

_BREAK = "\N{ZERO WIDTH SPACE}"
_START = re.compile(
    r"""
      (?<![a-z0-9]) @ (?=\S)                                   # A mention, but no e-mail address.
    | (?: [#!] | gh\\?- | /(?:issues|pulls?)\\?/ ) (?=[0-9])   # An issue or a pull request.
    | & (?=\#?\w+;)                                            # An entity could spell either.
    | < (?=!--)                                                # A comment could hide our marker.
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def inert(text: str) -> str:
    """Return text that looks the same, with an invisible space in each reference.

    A code block is not enough: a squash merge can copy the text into a commit's message.
    """
    return _START.sub(rf"\g<0>{_BREAK}", text)
