"""Strict parsing of a JSON body. Errors never quote a value, since it may be a secret."""

import json
from collections import Counter
from typing import Any, NoReturn

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line

MAX_DEPTH = 100


def read_json(body: bytes) -> object:
    """Return the body's JSON value. An empty body is an empty object."""
    try:
        text = body.decode("utf-8-sig")
        if not text.strip():
            return {}
        value = json.loads(text, object_pairs_hook=_object, parse_constant=_constant)
    except UnicodeDecodeError:
        raise _malformed("The body is not UTF-8; send JSON in that encoding.") from None
    except json.JSONDecodeError as error:
        raise _malformed(
            f"The body is not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno},"
            f" column {error.colno}); correct it and send it again."
        ) from None
    except ValueError:
        raise _malformed("The body holds a number too long for any field; shorten it.") from None
    except RecursionError:
        raise _too_deep() from None
    _check_depth(value)
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _malformed(f'The body has the key "{one_line(key, 60)}" twice; give it once.')
    return members


def _constant(name: str) -> NoReturn:
    raise _malformed(f"The body is not valid JSON, which has no bare {name}; put it in quotes.")


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> InvalidArgument:
    return _malformed(f"The body's JSON is nested more than {MAX_DEPTH} deep; flatten it.")


def _malformed(message: str) -> InvalidArgument:
    return InvalidArgument(message, reason="BODY_MALFORMED")
