"""Makes untrusted text safe to store and to show, and formats names and counts for messages."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_ESCAPE_SEQUENCE = re.compile(
    r"""
      (?:\x1b\[|\x9b) [0-?]* [ -/]* (?:[@-~]|\Z)               # Colour, cursor movement.
    | (?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])                     # Titles, links, the clipboard:
      [^\x07\x1b\x9c\n]* (?:\x07|\x1b\\|\x9c)                  # a string and its terminator.
    | \x1b [ -/]* [0-~]                                        # The short ones.
    """,
    re.VERBOSE,
)
# Bidirectional overrides count as control characters, since they can disguise what a line says.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_HARMLESS = b"\t\n" + bytes(range(0x20, 0x7F))
_CARRIAGE_RETURN = re.compile(r"\r+\n?")
_NAMES_LISTED = 20
_SURROGATE = re.compile("[\ud800-\udfff]")
# Lowercase letters that share their capital with another letter, as the final sigma does.
_SECOND_FORMS = re.compile("[µıſ\u0345ςϐϑϕϖϰϱϵ\u1c80-\u1c88ẛ\u1fbe]")
_FILES_NAMED = 10


def plain(text: str) -> str:
    """Return the text with no escape sequence, and no control character but newline and tab.

    A carriage return becomes a line break, so that text cannot overwrite what came before it.
    """
    # Dropping the harmless bytes first is several times quicker than the pattern alone.
    unusual = text.encode(errors="surrogatepass").translate(None, _HARMLESS)
    if not (unusual and _CONTROL.search(unusual.decode(errors="surrogatepass"))):
        return text
    return _CONTROL.sub("", _CARRIAGE_RETURN.sub("\n", _ESCAPE_SEQUENCE.sub("", text)))


def one_line(text: str, limit: int) -> str:
    """Return plain text on one line of at most `limit` characters, with "…" where it was cut."""
    line = " ".join(plain(text[: limit * 20]).split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def encodable(text: str) -> str:
    """Replace lone surrogates, which neither protobuf nor SQLite can hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def fold(text: str) -> str:
    """Fold case without changing the length, so that offsets in the result fit the original."""
    if text.isascii():
        return text.lower()
    # İ is the only letter that `lower` turns into two characters.
    lowered = text.replace("İ", "i").lower()
    return _SECOND_FORMS.sub(lambda letter: letter[0].upper().lower(), lowered)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def enum_word(enum: Any, number: int) -> str:
    """Return "queued" for TASK_STATE_QUEUED. A newer server may send a value that has no name."""
    return enum_value_word(enum.DESCRIPTOR, number)


def enum_value_word(descriptor: Any, number: int) -> str:
    """Like `enum_word`, for an enum that is known only by its descriptor."""
    values = descriptor.values_by_number
    if number not in values:
        return "unknown"
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return str(values[number].name).removeprefix(prefix).lower().replace("_", " ")


def listing(names: Iterable[str], last: str = "and") -> str:
    """Join names as prose: "a", "a and b", "a, b and c"."""
    *head, tail = list(names) or [""]
    return f"{', '.join(head)} {last} {tail}" if head else tail


def files_named(paths: Sequence[str]) -> str:
    """Return the first of some paths as a list in a sentence, with a count of the rest."""
    named = [one_line(encodable(path), 120) for path in paths[:_FILES_NAMED]]
    more = len(paths) - len(named)
    return listing([*named, f"{more:,} more"] if more else named)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest known name, or else a list of them."""
    import difflib  # Every command loads this module, and few need a hint.

    names = sorted(known)
    if close := difflib.get_close_matches(word[:100], names, n=1):
        return f'did you mean "{close[0]}"?'
    if len(names) > _NAMES_LISTED:
        names[_NAMES_LISTED - 1 :] = [f"one of {len(names) - _NAMES_LISTED + 1:,} others"]
    return f"use {listing(names, 'or')}."
