"""JSON Schemas for protobuf messages, as the gateway reads and writes them."""

from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from shiftboss_gateway.contracts import has_behavior, is_map
from shiftboss_gateway.values import DURATION, FIELD_MASK, TEXT_MESSAGES, TIMESTAMP

Schema = dict[str, Any]

_INPUT_ONLY = "Input only: in an answer it is empty."
_SCALARS: dict[int, Schema] = {
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number", "format": "double"},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number", "format": "float"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0, "maximum": (1 << 32) - 1},
    FieldDescriptor.CPPTYPE_INT64: {"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"},
    FieldDescriptor.CPPTYPE_UINT64: {"type": "string", "format": "uint64", "pattern": "^[0-9]+$"},
}
_WELL_KNOWN: dict[str, Schema] = {
    TIMESTAMP: {"type": "string", "format": "date-time"},
    DURATION: {"type": "string", "pattern": f"^{TEXT_MESSAGES[DURATION][0]}$"},
    FIELD_MASK: {"type": "string", "pattern": f"^{TEXT_MESSAGES[FIELD_MASK][0]}$"},
    "google.protobuf.Empty": {"type": "object"},
    "google.protobuf.Struct": {"type": "object"},
}


class Schemas:
    """Builds schemas, and collects the referenced ones in `named`."""

    def __init__(self, comments: Mapping[str, str]) -> None:
        self.named: dict[str, Schema] = {}
        self._comments = comments

    def described(self, full_name: str) -> Schema:
        comment = self._comments.get(full_name)
        return {"description": comment} if comment else {}

    def message(self, message: Descriptor) -> Schema:
        name = message.full_name
        if message.file.package == "google.protobuf":
            return _WELL_KNOWN.get(name, {})
        if name not in self.named:
            self.named[name] = {}  # A placeholder, since a message can contain itself.
            self.named[name] = self.described(name) | self.object(message.fields)
        return reference(name)

    def object(self, fields: Iterable[FieldDescriptor]) -> Schema:
        schema: Schema = {"type": "object", "properties": {}}
        for field in fields:
            member = self.field(field) | self.described(field.full_name)
            if has_behavior(field, "OUTPUT_ONLY"):
                member["readOnly"] = True
            if has_behavior(field, "INPUT_ONLY"):
                # Not `writeOnly`, which would forbid the zero value that every answer prints.
                member["description"] = f"{member.get('description', '')} {_INPUT_ONLY}".strip()
            if has_behavior(field, "REQUIRED"):
                schema.setdefault("required", []).append(field.json_name)
            schema["properties"][field.json_name] = member
        return schema

    def field(self, field: FieldDescriptor) -> Schema:
        if field.message_type and is_map(field):
            values = self.field(field.message_type.fields_by_name["value"])
            return {"type": "object", "additionalProperties": values}
        if field.message_type:
            one = self.message(field.message_type)
        elif field.enum_type:
            one = self._enum(field.enum_type)
        elif field.type == field.TYPE_BYTES:
            one = {"type": "string", "contentEncoding": "base64"}
        else:
            one = _SCALARS[field.cpp_type]
        return {"type": "array", "items": one} if field.is_repeated else one

    def _enum(self, enum: EnumDescriptor) -> Schema:
        names = [value.name for value in enum.values]
        lines = [self._comments.get(enum.full_name, ""), ""]
        lines += (
            f"- `{name}`: {self._comments.get(f'{enum.full_name}.{name}', '')}" for name in names
        )
        description = "\n".join(lines).strip()
        self.named[enum.full_name] = {"type": "string", "enum": names, "description": description}
        return reference(enum.full_name)


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
