"""Splits a pattern that RE2 has accepted into tokens."""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple


class Kind(enum.Enum):
    CHARACTER = enum.auto()
    CLASS = enum.auto()  # Any one of several characters.
    ASSERTION = enum.auto()
    FLAGS = enum.auto()
    REPEAT = enum.auto()
    OPEN = enum.auto()
    CLOSE = enum.auto()
    OR = enum.auto()


class Token(NamedTuple):
    kind: Kind
    text: str  # As it is written, except that a character has no escape.
    position: int


_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_TOKEN = re.compile(
    r"""
      \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | \\x (?P<hex> \{\w+\} | \w\w )
    | \\ (?P<octal> [0-7]{1,3} )
    | (?P<ASSERTION> [$^] | \\[AbBz] )
    | (?P<CLASS>
          \. | \\[CdDsSwW] | \\[pP] (?: \{[^}]*\} | . )
        | \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^\]] )* \] )
    | (?P<REPEAT> (?: [*+?] | \{ (?:0|[1-9]\d{,8}) (?: , (?:0|[1-9]\d{,8})? )? \} ) \?? )
    | (?P<FLAGS> \(\? [-a-zA-Z]* \) )
    | (?P<OPEN> \( (?: \?[-a-zA-Z]*: | \?P?<[^>]*> )? )
    | (?P<CLOSE> \) )
    | (?P<OR> \| )
    | \\ (?P<escaped> . )
    | (?P<plain> . )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def tokenize(pattern: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(pattern):
        name = found.lastgroup or ""
        if name in Kind.__members__:
            yield Token(Kind[name], found[0], found.start())
        else:
            for character in _characters(name, found[name]):
                yield Token(Kind.CHARACTER, character, found.start())


def _characters(name: str, text: str) -> str:
    match name:
        case "hex":
            return chr(int(text.strip("{}"), 16))
        case "octal":
            return chr(int(text, 8))
        case "escaped":
            return _CONTROLS.get(text, text)
    return text
