"""Parses manifests and settings. One that does not parse counts as empty, and so as changed."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from shiftboss_runner.scan.suites.tokens import TooMuch

_MAX_DEPTH = 8
# tomllib takes quadratic time and memory over a key with very many parts.
_LONG_KEY = re.compile(r"^(?:[^.=\n]*+\.){200}", re.M)


def toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise TooMuch
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def json_object(text: str) -> dict[str, Any]:
    try:
        return table(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (value is not None)


def ini(text: str) -> dict[tuple[str, str], str]:
    """Return the values by section and key. `configparser` refuses files that pytest accepts."""
    values: dict[tuple[str, str], list[str]] = {}
    section, lines = "", []
    for line in text.split("\n"):
        if (stripped := line.strip()).startswith(("#", ";")) or not stripped:
            continue
        if line[0].isspace():
            lines.append(stripped)
        elif line[0] == "[":
            section, lines = stripped[1:].partition("]")[0], []
        else:
            key, *lines = map(str.strip, re.split("[=:]", line, maxsplit=1))
            values[section, key] = lines
    return {key: "\n".join(lines) for key, lines in values.items()}


def flattened(
    values: Mapping[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value that is not a table, with the keys that lead to it."""
    for key, value in values.items():
        if isinstance(value, dict) and len(above) < _MAX_DEPTH:
            yield from flattened(value, (*above, key))
        else:
            yield (*above, key), value
