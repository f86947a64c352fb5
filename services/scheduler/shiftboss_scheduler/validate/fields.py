"""Copies chosen fields from one message to another."""

from collections.abc import Iterable

from google.protobuf.message import Message


def copy_fields(source: Message, target: Message, names: Iterable[str]) -> None:
    """Replace these fields whole. One that the source leaves unset is cleared."""
    wanted, chosen = set(names), type(source)()
    chosen.CopyFrom(source)
    chosen.DiscardUnknownFields()
    for field in source.DESCRIPTOR.fields:
        (target if field.name in wanted else chosen).ClearField(field.name)
    target.MergeFrom(chosen)
