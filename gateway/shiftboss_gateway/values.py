"""Fills protobuf messages from JSON values.

protobuf's own parser quotes rejected values in its errors, and those may be secrets. It also
accepts `[]` for a message and `true` for an enum. So this module uses it only for free-form
well-known types such as Struct.
"""

import base64
import math
import re
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import encodable, listing, one_line, suggestion
from shiftboss_gateway.contracts import is_map

TIMESTAMP = "google.protobuf.Timestamp"
DURATION = "google.protobuf.Duration"
FIELD_MASK = "google.protobuf.FieldMask"
# The messages whose JSON is a string, each with its pattern and a description for errors.
TEXT_MESSAGES = {
    TIMESTAMP: (
        r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d{1,9})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)",
        'a time such as "2026-03-02T22:00:00Z"',
    ),
    DURATION: (r"-?\d{1,12}(\.\d{1,9})?s", 'a number of seconds such as "90s"'),
    FIELD_MASK: (r"([\w.*]+(,[\w.*]+)*)?", 'field names with commas between, such as "a,b.c"'),
}
_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(1 << 31), 1 << 31),
    FieldDescriptor.CPPTYPE_UINT32: range(1 << 32),
    FieldDescriptor.CPPTYPE_INT64: range(-(1 << 63), 1 << 63),
    FieldDescriptor.CPPTYPE_UINT64: range(1 << 64),
}

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_FLOAT_LIMIT = 2.0**128 - 2.0**103  # The smallest value that a 32-bit float rounds to infinity.


def find_field(message: Descriptor, key: str) -> FieldDescriptor | None:
    """Return the field that a key names, in camelCase or in snake_case."""
    return next((field for field in message.fields if key in (field.json_name, field.name)), None)


def fill(message: Message, value: object, name: str) -> None:
    """Fill a message from its JSON. `name` labels the value in errors, and "" means the body."""
    descriptor: Any = message.DESCRIPTOR
    if descriptor.full_name in TEXT_MESSAGES:
        _fill_from_text(message, value, name)
    elif descriptor.file.package == "google.protobuf":
        try:
            json_format.ParseDict(value, message)  # type: ignore[arg-type]
        except Exception:  # ParseDict raises many types of exception.
            raise _must_be(name, f"the JSON form of a {descriptor.full_name}") from None
    elif isinstance(value, dict):
        _fill_from_object(message, value, name)
    else:
        raise _must_be(name, "a JSON object")


def assign(message: Message, field: FieldDescriptor, value: object, name: str) -> None:
    """Set one field from its JSON."""
    if value is None:
        return
    target = getattr(message, field.name)
    if is_map(field):
        _fill_map(target, field, value, name)
    elif field.is_repeated:
        if not isinstance(value, list):
            raise _must_be(name, "a list")
        for index, item in enumerate(value):
            if field.message_type:
                fill(target.add(), item, f"{name}[{index}]")
            else:
                target.append(_scalar(field, item, f"Each value of {name}"))
    elif field.message_type:
        target.SetInParent()
        fill(target, value, name)
    else:
        setattr(message, field.name, _scalar(field, value, name))


def from_text(field: FieldDescriptor, text: str) -> object:
    """Return the JSON value that text stands for in a URL or a map's key."""
    if field.type == field.TYPE_BOOL:
        return {"true": True, "false": False}.get(text, text)
    return text


def _fill_from_object(message: Message, members: dict[str, object], name: str) -> None:
    descriptor: Any = message.DESCRIPTOR
    prefix = f"{name}." if name else ""
    seen = set()
    for key, value in members.items():
        field = find_field(descriptor, key)
        if field is None:
            known = [field.json_name for field in descriptor.fields]
            raise InvalidArgument(
                f'{name or "The body"} has no field "{one_line(key, 60)}";'
                f" {suggestion(key, known) if known else 'leave it empty.'}",
                reason="FIELD_UNKNOWN",
            )
        if field in seen:
            raise _invalid(f"{prefix}{field.json_name} is given in two spellings; give it once.")
        seen.add(field)
        oneof = field.containing_oneof
        if oneof and value is not None and message.WhichOneof(oneof.name):
            choices = listing((prefix + choice.json_name for choice in oneof.fields), "and")
            raise _invalid(f"{choices} exclude each other; give only one.")
        assign(message, field, value, prefix + key)


def _fill_map(target: Any, field: FieldDescriptor, members: object, name: str) -> None:
    if not isinstance(members, dict):
        raise _must_be(name, "a JSON object")
    assert field.message_type is not None
    keys, values = field.message_type.fields
    for text, value in members.items():
        key = _scalar(keys, from_text(keys, text), f"Each key of {name}")
        if values.message_type:
            fill(target[key], value, f"{name}[…]")
        else:
            target[key] = _scalar(values, value, f"Each value of {name}")


def _fill_from_text(message: Any, text: object, name: str) -> None:
    kind = message.DESCRIPTOR.full_name
    pattern, expected = TEXT_MESSAGES[kind]
    if not isinstance(text, str) or not re.fullmatch(pattern, text, re.ASCII):
        raise _must_be(name, expected)
    if kind == FIELD_MASK:
        snake_case = re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", text)
        message.paths.extend(filter(None, snake_case.split(",")))
        return
    try:
        message.FromJsonString(text.upper() if kind == TIMESTAMP else text)
    except (ValueError, OverflowError):
        raise _must_be(name, expected) from None


def _scalar(field: FieldDescriptor, value: object, name: str) -> object:
    if enum := field.enum_type:
        number = _integer(value)
        for known in enum.values:
            if value == known.name or number == known.number:
                return known.number
        raise _must_be(name, listing((known.name for known in enum.values if known.number), "or"))
    if allowed := _INTEGER_RANGES.get(field.cpp_type):
        number = _integer(value)
        if number is None or number not in allowed:
            raise _must_be(name, f"a whole number from {allowed[0]:,} to {allowed[-1]:,}")
        return number
    if field.type == field.TYPE_BOOL:
        if not isinstance(value, bool):
            raise _must_be(name, "true or false")
        return value
    if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
        return _real(value, _FLOAT_LIMIT if field.type == field.TYPE_FLOAT else math.inf, name)
    if not isinstance(value, str):
        raise _must_be(name, "a string")
    if field.type == field.TYPE_BYTES:
        try:
            return base64.b64decode(value + "=" * (-len(value) % 4), b"-_", validate=True)
        except ValueError:
            raise _must_be(name, "base64") from None
    if encodable(value) != value:
        raise _must_be(name, "Unicode text, with no lone surrogate")
    return value


def _integer(value: object) -> int | None:
    match value:
        case bool():
            return None
        case int():
            return value
        case float() if value.is_integer():
            return int(value)
        case str() if _INTEGER.fullmatch(value):
            return int(value)
    return None


def _real(value: object, limit: float, name: str) -> float:
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    text = str(value) if isinstance(value, str | int | float) else ""
    if not _NUMBER.fullmatch(text) or abs(float(text)) >= limit:
        raise _must_be(name, "a number within the field's range")
    return float(text)


def _must_be(name: str, expected: str) -> InvalidArgument:
    return _invalid(f"{name or 'The body'} must be {expected}.")


def _invalid(message: str) -> InvalidArgument:
    return InvalidArgument(message, reason="FIELD_INVALID")
