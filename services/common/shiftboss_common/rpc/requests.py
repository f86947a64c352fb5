"""The request fields that all services share: page sizes, page tokens, request ids and enums."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import Message

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import listing

MAX_REQUEST_ID_CHARACTERS = 128


def page_size(asked: int, *, default: int = 100, most: int = 1000) -> int:
    if asked < 0:
        raise InvalidArgument(f"page_size cannot be negative; ask for 1 to {most:,}.")
    return min(asked or default, most)


def write_page_token(position: Sequence[int | str], scope: object = "") -> str:
    """Return an opaque token for a position in a list. `scope` holds the list's filters."""
    content = json.dumps([_digest(scope), *position], separators=(",", ":"))
    return base64.urlsafe_b64encode(content.encode()).decode().rstrip("=")


def read_page_token(token: str, types: Sequence[type], scope: object = "") -> list[Any] | None:
    """Return the position in a token, whose parts must have these types. No token gives None."""
    if not token:
        return None
    try:
        digest, *position = json.loads(base64.urlsafe_b64decode(token[:2000] + "==="))
        if digest == _digest(scope) and [_storable_type(part) for part in position] == list(types):
            return list(position)
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidArgument(
        "page_token is not from this list; pass the last next_page_token with the same filters,"
        " or none to start again.",
        reason="PAGE_TOKEN_INVALID",
    )


def request_id(given: str) -> str | None:
    if len(given) > MAX_REQUEST_ID_CHARACTERS:
        raise InvalidArgument(
            f"request_id is longer than {MAX_REQUEST_ID_CHARACTERS} characters; a UUID will do."
        )
    return given or None


def check_enums(message: Message) -> None:
    """Refuse an enum number that this version does not know, which protobuf lets through."""
    for field, value in message.ListFields():
        if field.enum_type:
            for number in value if field.is_repeated else [value]:
                if number not in field.enum_type.values_by_number:
                    names = [known.name for known in field.enum_type.values if known.number]
                    raise InvalidArgument(
                        f"{field.name} cannot be {number}; use {listing(names, 'or')}."
                    )
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value if field.is_repeated else [value]:
                check_enums(inner)


def _digest(scope: object) -> int:
    return zlib.crc32(ascii(scope).encode())


def _storable_type(part: object) -> type | None:
    if isinstance(part, str):
        part.encode()  # A lone surrogate raises.
    return None if isinstance(part, int) and abs(part) >= 1 << 63 else type(part)
