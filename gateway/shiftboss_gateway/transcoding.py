"""Turns an HTTP request's parts into a request message, and a reply into JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_gateway.contracts import has_behavior, is_object, json_name, proto_name
from shiftboss_gateway.documents import read_json
from shiftboss_gateway.encoding import jsonable
from shiftboss_gateway.responses import json_line
from shiftboss_gateway.routes import FieldPath, Route
from shiftboss_gateway.values import assign, fill, find_field, from_text

RESUME_FIELD = "after_revision"


@dataclass(frozen=True)
class RequestParts:
    """The inputs of an HTTP request. The variables and the query are still percent-encoded."""

    variables: Sequence[str]
    query: str
    body: bytes
    last_event_id: str


@dataclass(frozen=True)
class Reply:
    json: bytes
    revision: int | None


def build_request(route: Route, parts: RequestParts) -> Message:
    request = GetMessageClass(route.rpc.input_type)()
    document = read_json(parts.body)
    _apply_body(request, route, document)
    try:
        query = parse_qsl(parts.query, keep_blank_values=True, errors="strict")
        variables = [unquote(value, errors="strict") for value in parts.variables]
    except UnicodeDecodeError:
        raise InvalidArgument("The URL is not UTF-8; percent-encode its text as UTF-8.") from None
    _apply_query(request, route, query)
    for path, text in zip(route.variables, variables, strict=True):
        _set(request, path, from_text(path[-1], text), json_name(path))
    if route.method == "PATCH":
        _derive_mask(request, route, document)
    # Last-Event-ID overrides the query, since a browser that reconnects repeats its first URL,
    # which has the old revision.
    if parts.last_event_id and resumes(route):
        field = route.rpc.input_type.fields_by_name[RESUME_FIELD]
        assign(request, field, parts.last_event_id, "Last-Event-ID")
    return request


def resumes(route: Route) -> bool:
    return route.rpc.server_streaming and RESUME_FIELD in route.rpc.input_type.fields_by_name


def read_reply(route: Route, data: bytes) -> Reply:
    message = GetMessageClass(route.rpc.output_type).FromString(data)
    content = jsonable(message)
    return Reply(json_line(content), getattr(message, "revision", None))


def _apply_body(request: Message, route: Route, document: object) -> None:
    if route.body is None:
        if document != {}:
            raise InvalidArgument(
                f"{route.method} {route.template} takes no body; use query parameters."
            )
    elif route.body and document is not None:
        _set(request, route.body, document, "")
    else:
        fill(request, document, "")  # This also rejects a null body.


def _apply_query(request: Message, route: Route, query: list[tuple[str, str]]) -> None:
    given: dict[FieldPath, list[object]] = {}
    for name, text in query:
        if (path := route.parameters.get(name)) is None:
            raise _unknown_parameter(route, name)
        given.setdefault(path, []).append(from_text(path[-1], text))
    for path, values in given.items():
        name = json_name(path)
        if len(values) > 1 and not path[-1].is_repeated:
            raise InvalidArgument(f"The query parameter {name} takes one value; give it once.")
        _set(request, path, values if path[-1].is_repeated else values[0], name)


def _unknown_parameter(route: Route, name: str) -> InvalidArgument:
    if known := {json_name(path) for path in route.parameters.values()}:
        hint = suggestion(name, known)
    else:
        hint = "leave it out." if route.body is None else "put its fields in the JSON body."
    return InvalidArgument(
        f'{route.method} {route.template} has no query parameter "{one_line(name, 60)}"; {hint}',
        reason="PARAMETER_UNKNOWN",
    )


def _set(message: Message, path: FieldPath, value: object, name: str) -> None:
    for field in path[:-1]:
        message = getattr(message, field.name)
    assign(message, path[-1], value, name)


def _derive_mask(request: Any, route: Route, document: object) -> None:
    """Derive a PATCH's missing update mask from the fields in its body (AIP-134)."""
    if not route.body or not hasattr(request, "update_mask") or request.update_mask.paths:
        return
    resource = route.body[-1].message_type
    if resource and isinstance(document, dict):
        request.update_mask.paths.extend(
            proto_name(path)
            for path in _written_fields(resource, document)
            if route.body + path not in route.variables
        )


def _written_fields(message: Descriptor, members: dict[str, object]) -> Iterator[FieldPath]:
    for key, value in members.items():
        field = find_field(message, key)
        # Skipping output-only fields lets a client send back a resource that it has read.
        if field is None or has_behavior(field, "OUTPUT_ONLY"):
            continue
        if field.message_type and is_object(field) and value and isinstance(value, dict):
            yield from ((field, *inner) for inner in _written_fields(field.message_type, value))
        else:
            yield (field,)
