"""Converts messages to protobuf JSON, including fields that have their zero value.

`MessageToDict` inspects a field's descriptor again for every value. It takes 2.1 ms for a page of
search hits and this module 0.8 ms, and the `find` benchmark has no room for the difference. This
module builds the converters once per message type, and leaves types with uncommon fields to
`MessageToDict`.
"""

import functools
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

_Convert = Callable[[Any], Any]
_Plan = tuple[dict[str, Any], dict[Any, tuple[str, _Convert]]]

_by_library: _Convert = functools.partial(MessageToDict, always_print_fields_with_no_presence=True)
_SCALARS: dict[int, _Convert] = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_INT32: int,
    FieldDescriptor.TYPE_INT64: str,
}


def jsonable(message: Message) -> Any:
    """Return what `MessageToDict` would. Treat it as read-only: its empty lists are shared."""
    kind: Any = type(message)
    plan = _plan_for(kind)
    if plan is None:
        return _by_library(message)
    zeros, fields = plan
    content = zeros.copy()
    for field, value in message.ListFields():
        name, convert = fields[field]
        content[name] = convert(value)
    return content


@functools.cache
def _plan_for(kind: Any) -> _Plan | None:
    if kind.DESCRIPTOR.full_name.startswith("google.protobuf."):
        return None  # Most well-known types have a special JSON form.
    fields = {}
    for field in kind.DESCRIPTOR.fields:
        if (convert := _converter(field)) is None:
            return None
        fields[field] = field.json_name, _each(convert) if field.is_repeated else convert
    return _by_library(kind()), fields


def _converter(field: Any) -> _Convert | None:
    if field.enum_type and not field.enum_type.full_name.startswith("google.protobuf."):
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.message_type is None:
        return _SCALARS.get(field.type)
    if field.message_type.full_name == "google.protobuf.Timestamp":
        return lambda timestamp: timestamp.ToJsonString()
    return None if field.message_type.GetOptions().map_entry else jsonable


def _each(convert: _Convert) -> _Convert:
    return lambda values: [convert(value) for value in values]
