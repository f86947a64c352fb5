"""GitHub's OpenAPI description: finds a request's operation, and builds and validates replies."""

import functools
import json
import re
from pathlib import Path

from jsonschema import Draft4Validator

PUBLISHED = Path(__file__).with_name("published")
_REST = json.loads((PUBLISHED / "rest.json").read_text())
_OPERATIONS, _SCHEMAS = _REST["operations"], _REST["schemas"]
_BLANKS = {"null": None, "integer": 0, "number": 0, "boolean": False, "array": [], "string": ""}
_FORMATS = {"uri": "https://github.example/", "date-time": "2020-01-01T00:00:00Z"}


def find_operation(method, path):
    """Return the operation's id and the path's values, or None."""
    for name, operation in _OPERATIONS.items():
        pattern = re.sub(r"\{(\w+)\}", _group, operation["path"].replace(".", r"\."))
        if method == operation["method"] and (found := re.fullmatch(pattern, path)):
            values = found.groupdict().items()
            return name, {key: int(text) if _is_number(key) else text for key, text in values}
    return None


def _is_number(parameter):
    return parameter.endswith(("_id", "_number"))


def _group(parameter):
    return f"(?P<{parameter[1]}>{'[0-9]+' if _is_number(parameter[1]) else '[^/]+'})"


def check_request(name, query, body):
    operation = _OPERATIONS[name]
    for key, text in query.items():
        schema = operation["query"][key]
        _validate(schema, int(text) if schema.get("type") == "integer" else text)
    if operation["body"]:
        _validate(operation["body"], body)
        assert set(body) <= set(operation["body"]["properties"]), body


def reply(name, status, fields):
    """Return a valid reply that has these fields, and a blank for each other required one."""
    schema = _OPERATIONS[name]["responses"].get(str(status)) if name else None
    # The description leaves out the errors that any operation can give.
    assert schema or status >= 300, f"{name} does not answer {status}"
    return _reply(json.dumps(schema or {"$ref": "#/schemas/basic-error"}), json.dumps(fields))


@functools.lru_cache(256)  # Polling gets the same replies, and validation is slow.
def _reply(schema, fields):
    whole = _fill(json.loads(schema), json.loads(fields))
    _validate(json.loads(schema), whole)
    return json.dumps(whole).encode()


def _validate(schema, value):
    Draft4Validator({**schema, "schemas": _SCHEMAS}).validate(value)


def _resolved(schema):
    return _SCHEMAS[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _choices(schema):
    schema = _resolved(schema)
    if parts := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for part in parts for choice in _choices(part)]
    return [schema]


def _fill(schema, given):
    if isinstance(given, list):
        items = next(choice["items"] for choice in _choices(schema) if "items" in choice)
        return [_fill(items, entry) for entry in given]
    if not isinstance(given, dict):
        return given
    for choice in _choices(schema):
        known = choice.get("properties", {})
        if choice.get("type") == "object" and set(given) <= set(known):
            blanks = {key: _blank(known[key]) for key in choice.get("required", ())}
            return blanks | {key: _fill(known[key], value) for key, value in given.items()}
    raise AssertionError(f"GitHub describes no object here with the fields {sorted(given)}")


def _blank(schema):
    schema = _choices(schema)[0]
    if schema["type"] == "object":
        return _fill(schema, {})
    if "enum" in schema:
        return schema["enum"][0]
    return _FORMATS.get(schema.get("format"), _BLANKS[schema["type"]])
