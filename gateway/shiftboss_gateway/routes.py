"""Builds HTTP routes from `google.api.http` options, and matches requests to them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.api import annotations_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor

from shiftboss_gateway.contracts import is_object, json_name, proto_name
from shiftboss_gateway.failures import no_route, wrong_method
from shiftboss_gateway.values import TEXT_MESSAGES

FieldPath = tuple[FieldDescriptor, ...]

_TEMPLATE = re.compile(r"(/([\w.-]+|\{[\w.]+\}))+(:\w+)?")
_VARIABLE = re.compile(r"\{([\w.]+)\}")


@dataclass(frozen=True)
class Route:
    rpc: MethodDescriptor
    method: str
    template: str
    pattern: re.Pattern[str]
    variables: Sequence[FieldPath]
    # The field that the body fills. The empty path is the whole request, and None is no body.
    body: FieldPath | None
    parameters: Mapping[str, FieldPath]  # By name, both in camelCase and in snake_case.

    @property
    def service(self) -> str:
        """Return "chat" for a method in the package `shiftboss.chat.v1`."""
        return self.rpc.full_name.split(".")[1]

    @property
    def is_download(self) -> bool:
        """Whether the replies are the pieces of a file, and not JSON."""
        return self.rpc.output_type.full_name == "google.api.HttpBody"

    @property
    def has_verb(self) -> bool:
        return ":" in self.template


def routes_of(rpc: MethodDescriptor) -> list[Route]:
    """Return a method's routes, the main one first. Raise ValueError for an unsupported option."""
    rule = rpc.GetOptions().Extensions[annotations_pb2.http]
    if not rule.WhichOneof("pattern"):
        return []
    return [_route(rpc, binding) for binding in (rule, *rule.additional_bindings)]


class Router:
    def __init__(self, methods: Iterable[MethodDescriptor]) -> None:
        # Literal segments sort before variables, which would also match them.
        self._routes = sorted(
            (route for rpc in methods for route in routes_of(rpc)),
            key=lambda route: [part.startswith("{") for part in route.template.split("/")],
        )

    def find(self, method: str, raw_path: str) -> tuple[Route, Sequence[str]]:
        """Return the route and its variables' values, which are still percent-encoded."""
        matches = [
            (route, match.groups())
            for route in self._routes
            if (match := route.pattern.fullmatch(raw_path))
        ]
        # A colon starts a custom verb if a matching route has that verb. Otherwise it is part of an
        # id.
        verbs = [match for match in matches if match[0].has_verb]
        for route, values in verbs or matches:
            if route.method == method:
                return route, values
        if not matches or (not verbs and ":" in raw_path.rpartition("/")[2]):
            raise no_route(method, raw_path)
        raise wrong_method(method, raw_path, (route.method for route, _ in verbs or matches))


def _route(rpc: MethodDescriptor, rule: Any) -> Route:
    kind = rule.WhichOneof("pattern")
    template = getattr(rule, kind)
    if (
        kind == "custom"
        or rule.response_body
        or rpc.client_streaming
        or not _TEMPLATE.fullmatch(template)
    ):
        raise ValueError(f"The gateway cannot serve the HTTP option of {rpc.full_name}.")
    request = rpc.input_type
    parts = _VARIABLE.split(template)
    variables = [_resolve(request, name) for name in parts[1::2]]
    body = None if not rule.body else () if rule.body == "*" else _resolve(request, rule.body)
    taken = variables if body is None else [*variables, body]
    return Route(
        rpc=rpc,
        method=kind.upper(),
        template=template,
        pattern=re.compile("([^/]+)".join(map(re.escape, parts[::2]))),
        variables=variables,
        body=body,
        parameters={
            spell(path): path
            for path in _text_fields(request, ())
            if not any(path[: len(prefix)] == prefix for prefix in taken)
            for spell in (json_name, proto_name)
        },
    )


def _resolve(message: Descriptor, dotted: str) -> FieldPath:
    name, _, rest = dotted.partition(".")
    field = message.fields_by_name[name]
    if not rest:
        return (field,)
    assert field.message_type is not None
    return (field, *_resolve(field.message_type, rest))


def _text_fields(message: Descriptor, above: FieldPath) -> Iterator[FieldPath]:
    """Yield the fields, at any depth, whose values can be written in a query string."""
    for field in message.fields:
        inner = field.message_type
        if inner is None or inner.full_name in TEXT_MESSAGES:
            yield (*above, field)
        elif is_object(field) and field not in above:
            yield from _text_fields(inner, (*above, field))
