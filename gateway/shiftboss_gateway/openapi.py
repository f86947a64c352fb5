"""Generates the OpenAPI 3.1 document from the descriptors."""

import importlib.metadata
import re
from collections.abc import Iterator
from typing import Any

from shiftboss_common.text.plain import listing
from shiftboss_gateway.contracts import Contracts, has_behavior, is_object, json_name, roles
from shiftboss_gateway.routes import Route, routes_of
from shiftboss_gateway.schemas import Schema, Schemas, reference
from shiftboss_gateway.transcoding import resumes

_VARIABLE = re.compile(r"\{.*?\}")
_TEXT = {"type": "string"}
_ERROR_INFO = {
    "type": "object",
    "properties": {
        "@type": _TEXT,
        "reason": {**_TEXT, "description": "The cause, as a stable name for programs."},
        "domain": _TEXT,
    },
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "status", "message", "details"],
            "properties": {
                "code": {"type": "integer", "description": "The HTTP status."},
                "status": {**_TEXT, "description": "The gRPC status, such as NOT_FOUND."},
                "message": {**_TEXT, "description": "The cause and the way out, for people."},
                "details": {"type": "array", "items": _ERROR_INFO},
            },
        }
    },
}
_HEALTH = {
    "operationId": "CheckHealth",
    "description": "Says that the gateway is up. It asks no service.",
    "security": [],
    "responses": {
        "200": {
            "description": "The gateway is up.",
            "content": {
                "application/json": {"schema": {"type": "object", "properties": {"status": _TEXT}}}
            },
        }
    },
}
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "Resumes after the event with this id. It overrides `afterRevision`.",
    "schema": {**_TEXT, "pattern": "^[0-9]*$"},
}


def openapi_document(contracts: Contracts) -> dict[str, Any]:
    schemas = Schemas(contracts.comments)
    paths: dict[str, dict[str, Any]] = {"/healthz": {"get": _HEALTH}}
    tags = {}
    # OpenAPI forbids two paths that differ only in their variables' names, so all routes of one
    # shape use the names of the first.
    names_by_shape: dict[str, list[str]] = {}
    for rpc in contracts.methods:
        service = rpc.containing_service
        for index, route in enumerate(routes_of(rpc)):
            tags[service.name] = {"name": service.name, **schemas.described(service.full_name)}
            shape = _VARIABLE.sub("{}", route.template)
            names = names_by_shape.setdefault(shape, [v[-1].json_name for v in route.variables])
            path = shape.format(*(f"{{{name}}}" for name in names))
            paths.setdefault(path, {})[route.method.lower()] = {
                "operationId": f"{service.name}_{rpc.name}{index + 1 if index else ''}",
                "tags": [service.name],
                **_operation(route, names, schemas),
            }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Shiftboss",
            "version": importlib.metadata.version("shiftboss"),
            "description": "The gRPC API of Shiftboss, as protobuf JSON over HTTP.",
        },
        "security": [{"bearer": []}],
        "tags": list(tags.values()),
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {"description": "A failure.", **_json(reference("Error"))}},
            "schemas": {"Error": _ERROR, **dict(sorted(schemas.named.items()))},
        },
    }


def _operation(route: Route, variable_names: list[str], schemas: Schemas) -> dict[str, Any]:
    comment = schemas.described(route.rpc.full_name).get("description", "")
    allowed = roles(route.rpc)
    operation = {
        "description": f"{comment}\n\nNeeds the role {listing(allowed, 'or')}.".strip(),
        # One entry per role: OpenAPI treats entries as alternatives, but requires all of the roles
        # within an entry.
        "security": [{"bearer": [role]} for role in allowed],
        "parameters": list(_parameters(route, variable_names, schemas)),
        "responses": {
            "200": _success(route, schemas),
            "default": {"$ref": "#/components/responses/Error"},
        },
    }
    if route.body is not None:
        operation["requestBody"] = _request_body(route, schemas)
    return operation


def _parameters(
    route: Route, variable_names: list[str], schemas: Schemas
) -> Iterator[dict[str, Any]]:
    names = dict(zip(route.variables, variable_names, strict=True))
    for path in (*route.variables, *dict.fromkeys(route.parameters.values())):
        in_path = path in route.variables
        yield {
            "name": names.get(path) or json_name(path),
            "in": "path" if in_path else "query",
            "required": in_path or all(has_behavior(field, "REQUIRED") for field in path),
            "schema": schemas.field(path[-1]),
            **schemas.described(path[-1].full_name),
        }
    if resumes(route):
        yield _LAST_EVENT_ID


def _request_body(route: Route, schemas: Schemas) -> dict[str, Any]:
    assert route.body is not None
    if route.body and not is_object(route.body[-1]):
        return {"required": True, **_json(schemas.field(route.body[-1]))}
    message = route.body[-1].message_type if route.body else route.rpc.input_type
    assert message is not None
    fields = [field for field in message.fields if (*route.body, field) not in route.variables]
    schema = schemas.object(fields)
    if route.method == "PATCH":
        schema.pop("required", None)  # An update names only what changes.
    required = "required" in schema
    if route.body and route.method != "PATCH" and len(fields) == len(message.fields):
        schema = schemas.message(message)
    return {"required": required, **_json(schema)}


def _success(route: Route, schemas: Schemas) -> dict[str, Any]:
    if route.is_download:
        return {"description": "The file's bytes.", "content": {"*/*": {}}}
    reply = schemas.message(route.rpc.output_type)
    if not route.rpc.server_streaming:
        return {"description": "Success.", **_json(reply)}
    # OpenAPI 3.1 cannot describe one event; 3.2 calls this `itemSchema`.
    stream = {"schema": _TEXT, "x-data-schema": reply}
    return {
        "description": f"Server-sent events. The `data` of each is a {route.rpc.output_type.name},"
        " except that an event named `error` holds an Error and ends the stream.",
        "content": {"text/event-stream": stream},
    }


def _json(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
