"""Etags (AIP-154), with which an update refuses to overwrite what its caller has not seen.

An etag is a checksum of the fields that a caller can both read and set. It is not stored, and a
change of an output-only field, such as a count of running tasks, does not make it stale.

A resource that counts its edits has that count as its etag. A checksum does not suit a task: the
scheduler changes some of its settable fields, and others, such as `env`, cannot be read.
"""

import hashlib
from typing import Any, TypeVar

from google.api import field_behavior_pb2
from google.protobuf.message import Message

from shiftboss_common.errors import Aborted

M = TypeVar("M", bound=Message)

_ONE_WAY = {field_behavior_pb2.OUTPUT_ONLY, field_behavior_pb2.INPUT_ONLY}


def etag_of(resource: Message) -> str:
    if hasattr(resource, "edit_count"):
        return str(resource.edit_count)
    settable = {
        field.name: value
        for field, value in resource.ListFields()
        if field.name != "etag"
        and _ONE_WAY.isdisjoint(field.GetOptions().Extensions[field_behavior_pb2.field_behavior])
    }
    content = type(resource)(**settable).SerializeToString(deterministic=True)
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def with_etag(resource: M) -> M:
    """Set the resource's etag, and return the resource."""
    tagged: Any = resource
    tagged.etag = etag_of(resource)
    return resource


def check_etag(sent: str, current: Message, name: str) -> None:
    """Refuse a stale etag. An update without one is unconditional."""
    if sent and sent != etag_of(current):
        raise Aborted(
            f"{name} changed meanwhile, so nothing was saved; look at the change, and try again.",
            reason="ETAG_MISMATCH",
        )
