"""Adds settings to a .shiftboss.toml, and keeps the settings and comments that it has."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.toml_files import decode_text
from shiftboss_runner.host import projects

Settings = Mapping[str, str | list[str]]
_COMMENTS = {
    "set_up": "Prepares each new worktree.",
    "check": "Must pass before an agent's task succeeds, and before a merge.",
    "copy": "Untracked files that each worktree gets. They are never committed.",
}


def text_with(path: Path, settings: Settings) -> str:
    content = path.read_bytes() if path.exists() else b""
    text = decode_text(content, str(path))
    document = tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")
    # Whatever follows a table is a part of it, so new settings then go first.
    added = tomlkit.document() if "mcp_servers" in document else document
    for key, value in settings.items():
        if problem := projects.problem_with(key, value):
            raise InvalidArgument(f"Nothing was written, since {problem}")
        target = document if key in document else added
        if key not in target:
            if target.as_string().strip():
                target.add(tomlkit.nl())
            target.add(tomlkit.comment(_COMMENTS[key]))
        # A literal string needs no backslashes before its double quotes.
        if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
            target[key] = tomlkit.string(value, literal=True)
        else:
            target[key] = value
    first = f"{added.as_string()}\n" if added and added is not document else ""
    return (first + document.as_string()).replace("\n", "\r\n" if b"\r\n" in content else "\n")


def write(path: Path, settings: Settings) -> None:
    """Replace the file in one step, since a runner may read it at any moment."""
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(text_with(path, settings).encode())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
