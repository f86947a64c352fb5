"""Decodes text files and parses TOML, with errors that name the line.

Callers validate the values.
"""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.decoding import encoding_of

Place = tuple[str | int, ...]  # Such as ("task", 2, "prompt").

_MAX_BYTES = 1 << 20
# TOML's structural tokens. Strings and comments are matched so that their content is skipped.
_TOKEN = "|".join(
    (
        r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}',
        r"'''.*?'{3,5}",
        r'"(?:[^"\\]|\\.)*+"',
        r"'[^']*'",
        r"#[^\n]*",
        r"[][{}=\n]",
    )
)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file of at most 1 MiB. A missing file gives an empty table."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return {}
    if len(content) > _MAX_BYTES:
        raise InvalidArgument(f"{path} is larger than 1 MiB; is it the right file?")
    return parse_toml(decode_text(content, str(path)), str(path))


def decode_text(content: bytes, name: str) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark, and turn every line ending into a line feed.

    Any other content raises InvalidArgument, whose message gives `name` and the first bad line.
    """
    encoding = encoding_of(content)
    try:
        text = _with_line_feeds(content.decode(encoding)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = _with_line_feeds(content[: error.start].decode(encoding, "replace"))
    else:
        # Wider encodings, such as UTF-16 without its mark, can decode without an error. The NUL
        # characters in the result reveal them.
        before, null, _ = text.partition("\0")
        if not null:
            return text
    line = before.count("\n") + 1
    raise InvalidArgument(f"{name}, line {line}, is not {encoding} text; save it as UTF-8.")


def parse_toml(text: str, name: str) -> dict[str, Any]:
    import tomllib  # Slow to import, and not needed without a file.

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _hint(text, str(error))
        raise InvalidArgument(f"{name} is not valid TOML: {error}; {hint}.") from None
    except (RecursionError, ValueError):
        raise InvalidArgument(
            f"{name} holds a value that is too long or nested too deeply; remove it."
        ) from None


class Lines:
    """Finds the line of a key or a table in valid TOML, which tomllib does not keep."""

    def __init__(self, text: str) -> None:
        self._lines: dict[Place, int] = {}
        last_index: dict[Place, int] = {}  # Of each array of tables.
        table: Place = ()
        for line, head in _statements(text):
            is_header = head.startswith("[")
            place = () if is_header else table
            *parents, last = _names(head.strip("[] \t"))
            for name in parents:
                place = (*place, name)
                self._lines.setdefault(place, line)
                if place in last_index:
                    place = (*place, last_index[place])
            place = (*place, last)
            self._lines.setdefault(place, line)
            if head.startswith("[["):
                last_index[place] = last_index.get(place, -1) + 1
                place = (*place, last_index[place])
                self._lines[place] = line
            if is_header:
                table = place

    def of(self, *place: str | int) -> int:
        """Return the line of a key path, or else that of its nearest ancestor."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield the line and the text of each table's header and each key outside a value."""
    line, depth = 1, 0
    start: int | None = 0  # Where the statement began, until its head has been yielded.
    for token in re.finditer(_TOKEN, f"{text}\n", re.DOTALL):
        mark = token[0][0]
        depth += (mark in "[{") - (mark in "]}")
        if not depth and start is not None and mark in "=]":
            yield line, text[start : token.start()].strip()
            start = None
        elif not depth and mark == "\n":
            start = token.end()
        line += token[0].count("\n")


def _names(key: str) -> list[str]:
    if '"' not in key and "'" not in key:
        return [name.strip() for name in key.split(".")]
    names, table = [], parse_toml(f"{key} = {{}}", "A key")
    while table:
        [(name, table)] = table.items()
        names.append(name)
    return names


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _hint(text: str, error_message: str) -> str:
    """Return advice for a syntax error, naming the character at fault if it is not ASCII.

    Text pasted from a web page often has spaces and quotes that only look like TOML's.
    """
    if place := re.search(r"line (\d+), column (\d+)\)$", error_message):
        culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not culprit.isascii():
            name = unicodedata.name(culprit, "character").lower()
            return f"retype the {name} (U+{ord(culprit):04X}) there in plain ASCII"
    return "mend that line"
