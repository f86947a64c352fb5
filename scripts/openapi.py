"""Keeps the committed copy of the OpenAPI document, since `buf breaking` sees no HTTP route.

Usage: openapi.py write FILE          Writes it, and warns of what that breaks.
       openapi.py same OLD NEW        Fails if they differ, and says how.
       openapi.py compatible OLD NEW  Fails if NEW would break a client of OLD.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_SETS = ("enum", "required", "security")
_KEYS_OF_NAMES = ("properties", "schemas")
_UNSPOKEN = ("properties", "content", "application/json", "schema", "enum", "$ref")
_SPOKEN = {"parameters": "parameter", "security": "role", "requestBody": "body"}


class Change(NamedTuple):
    words: str
    breaks: bool


def changes(old: Any, new: Any) -> list[Change]:
    return list(_between(_contract(old), _contract(new), ()))


def _contract(document: Any) -> dict[str, Any]:
    """Return what clients rely on, by route and by type."""
    routes = {
        f"route {method.upper()} {path}": _bare(operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    types = document["components"]["schemas"]
    return routes | {f"type {name}": _bare(schema) for name, schema in types.items()}


def _bare(node: Any, key: str = "") -> Any:
    """Drop the descriptions, and key each list by its members, whose order does not matter."""
    if isinstance(node, list) and key == "parameters":
        return {parameter["name"]: _bare(parameter) for parameter in node}
    if isinstance(node, list) and key in _SETS:
        return {each["bearer"][0] if key == "security" else each: True for each in node}
    if not isinstance(node, dict):
        return node
    if key in _KEYS_OF_NAMES:  # A field may itself be called "description".
        return {name: _bare(value) for name, value in node.items()}
    bare = {name: _bare(value, name) for name, value in node.items() if name != "description"}
    return {"required": {}, **bare} if "properties" in node else bare


def _between(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[Change]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            words = f"changed: {_named(path)}, from {json.dumps(old)} to {json.dumps(new)}"
            yield Change(words, not (path[-1] == "required" and new is False))
        return
    demands = path[-1:] == ("required",)
    for key in old | new:
        name = _named((*path, key))
        if key not in new:
            yield Change(f"removed: {name}", not demands)
        elif key not in old:
            demanded = path[-1:] == ("parameters",) and new[key].get("required")
            marks = key in ("readOnly", "writeOnly")
            yield Change(f"added: {name}", bool(demands or demanded or marks))
        else:
            yield from _between(old[key], new[key], (*path, key))


def _named(path: tuple[str, ...]) -> str:
    return " ".join(_SPOKEN.get(part, part) for part in path if part not in _UNSPOKEN)


def _tell(heading: str, found: list[Change]) -> None:
    if found:
        print(heading, *(f"  {change.words}" for change in found), sep="\n", file=sys.stderr)


def _tell_breaks(found: list[Change]) -> bool:
    breaking = [change for change in found if change.breaks]
    _tell("These changes to the HTTP API BREAK its clients:", breaking)
    return bool(breaking)


def _read(path: str) -> Any:
    return json.loads(Path(path).read_bytes())


def _write(path: str) -> None:
    from shiftboss_gateway.contracts import Contracts
    from shiftboss_gateway.openapi import openapi_document

    text = json.dumps(openapi_document(Contracts.installed()), indent=2, ensure_ascii=False)
    Path(path).write_text(f"{text}\n", "utf-8")


def main(arguments: list[str]) -> str | None:
    """Run a subcommand, and return the reason if it fails."""
    match arguments:
        case ["write", path]:
            try:
                old = _read(path)
            except (FileNotFoundError, ValueError):  # Such as one with a merge's conflict in it.
                old = None
            _write(path)
            if old:
                _tell_breaks(changes(old, _read(path)))
        case ["same", old, new] if Path(old).read_bytes() != Path(new).read_bytes():
            found = changes(_read(old), _read(new))
            _tell("These changes break no client:", [c for c in found if not c.breaks])
            if _tell_breaks(found):
                return f"{old} is out of date. Undo those, or if you mean them, run make protos."
            return f"{old} is out of date{'' if found else ' in its wording'}: run make protos."
        case ["compatible", old, new] if _tell_breaks(changes(_read(old), _read(new))):
            return f"{old} is released: undo those, and add a route or a field in their place."
        case ["same" | "compatible", _, _]:
            pass
        case _:
            return __doc__
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
