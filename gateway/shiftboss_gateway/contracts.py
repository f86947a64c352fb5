"""What the .proto files declare: the public methods, their comments, and their fields' options."""

import importlib
import importlib.resources
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.api import field_behavior_pb2
from google.protobuf.descriptor import FieldDescriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from shiftboss.access.v1 import roles_pb2


@dataclass(frozen=True)
class Contracts:
    methods: tuple[MethodDescriptor, ...]
    # By full name. An enum value's key is "<the enum's full name>.<value>".
    comments: Mapping[str, str]

    @classmethod
    def installed(cls) -> "Contracts":
        descriptors = importlib.resources.files("shiftboss") / "descriptors.binpb"
        return cls.parse(descriptors.read_bytes())

    @classmethod
    def parse(cls, descriptor_set: bytes) -> "Contracts":
        """Read a descriptor set that has source info. Its files' stubs must be importable."""
        methods: list[MethodDescriptor] = []
        comments: dict[str, str] = {}
        for file in FileDescriptorSet.FromString(descriptor_set).file:
            if file.package.startswith("shiftboss.internal."):
                continue
            stubs = importlib.import_module(
                file.name.removesuffix(".proto").replace("/", ".") + "_pb2"
            )
            for service in stubs.DESCRIPTOR.services_by_name.values():
                methods += service.methods
            comments.update(_comments(file))
        return cls(tuple(methods), comments)


def roles(method: MethodDescriptor) -> list[str]:
    """Return the lower-case names of the roles that may call a method, such as "owner"."""
    options: Any = method.GetOptions()
    return [
        roles_pb2.Role.Name(role).removeprefix("ROLE_").lower()
        for role in options.Extensions[roles_pb2.roles]
    ]


def has_behavior(field: FieldDescriptor, behavior: str) -> bool:
    declared = field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
    return field_behavior_pb2.FieldBehavior.Value(behavior) in declared


def is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def is_object(field: FieldDescriptor) -> bool:
    """Return whether a field is one message whose JSON is an object of its own fields."""
    return (
        field.message_type is not None
        and not field.is_repeated
        and field.message_type.file.package != "google.protobuf"
    )


def json_name(path: Iterable[FieldDescriptor]) -> str:
    return ".".join(field.json_name for field in path)


def proto_name(path: Iterable[FieldDescriptor]) -> str:
    return ".".join(field.name for field in path)


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    for location in file.source_code_info.location:
        # A declaration's path is pairs of a list's field number and an index into that list.
        path = location.path
        if not location.leading_comments or len(path) % 2:
            continue
        node: Any = file
        names = [file.package]
        for number, index in zip(path[::2], path[1::2], strict=True):
            field = node.DESCRIPTOR.fields_by_number[number]
            if not (field.is_repeated and field.message_type):
                break  # The comment is on an import or an option.
            node = getattr(node, field.name)[index]
            names.append(getattr(node, "name", ""))
        else:
            yield ".".join(names), " ".join(location.leading_comments.split())
