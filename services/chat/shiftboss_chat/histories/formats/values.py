"""Tolerant accessors for unvalidated JSON. A value of the wrong type is treated as missing."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from shiftboss_chat.histories.readers import Record
from shiftboss_common.text.plain import encodable
from shiftboss_common.times import to_micros

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_YEAR_10000_MICROS = 253_402_300_800_000_000
# Far above any real count, and low enough that sums stay within 64 bits.
_MAX_COUNT = 1 << 40


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: object) -> Record:
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def mappings(value: object) -> list[Record]:
    return [entry for entry in sequence(value) if isinstance(entry, dict)]


def strings(value: object) -> list[str]:
    """Return the strings in a list. A string alone is a list of one."""
    if isinstance(value, str):
        return [value]
    return [entry for entry in sequence(value) if isinstance(entry, str)]


def first_string(record: Record, *names: str) -> str:
    for name in names:
        if (value := record.get(name)) and isinstance(value, str):
            return value
    return ""


def count(record: Record, *names: str) -> int:
    """Return the sum of these fields."""
    return sum(n for name in names if type(n := record.get(name)) is int and 0 < n < _MAX_COUNT)


def exit_status(value: object) -> int | None:
    return value if type(value) is int and -(1 << 31) <= value < 1 << 31 else None


def instant(value: object) -> int:
    """Convert an ISO 8601 time, or milliseconds, to microseconds since 1970. 0 if invalid."""
    micros: float = 0
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0
        micros = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        micros = value * 1000
    return int(micros) if 0 < micros < _YEAR_10000_MICROS else 0


def parsed(text: str) -> Any:
    """Parse JSON that is embedded in a string or a column. Return None if it is invalid."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):
            return json.loads(encodable(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return value


def inside(text: str, tag: str) -> str:
    """Return the content of the first element with this tag."""
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]


def without(text: str, *tags: str) -> str:
    """Remove the elements with these tags. An unclosed tag was typed by a person, so it stays."""
    for tag in tags:
        opening = f"<{tag}>"
        if opening in text:
            *closed, rest = text.split(f"</{tag}>")
            kept = (p.partition(opening)[0] if opening in p else f"{p}</{tag}>" for p in closed)
            text = ("".join(kept) + rest).strip()
    return text
