"""Update masks: which fields of a resource a request changes."""

from google.api import field_behavior_pb2
from google.protobuf.descriptor import Descriptor
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion


def output_only(descriptor: Descriptor) -> list[str]:
    return [
        field.name
        for field in descriptor.fields
        if field_behavior_pb2.OUTPUT_ONLY
        in field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
    ]


def masked_fields(sent: Message, mask: FieldMask) -> list[str]:
    """Return the fields to change. Output-only fields are ignored, as AIP-161 requires."""
    descriptor: Descriptor = sent.DESCRIPTOR  # type: ignore[assignment]
    fixed = {"id", "etag", *output_only(descriptor)}
    writable = [field.name for field in descriptor.fields if field.name not in fixed]
    if mask.paths == ["*"]:
        return writable
    names = list(mask.paths) or [field.name for field, _ in sent.ListFields()]
    for name in names:
        if name not in descriptor.fields_by_name:
            raise InvalidArgument(
                f'update_mask cannot hold "{one_line(name, 70)}"; {suggestion(name, writable)}'
            )
    return [name for name in names if name not in fixed]
