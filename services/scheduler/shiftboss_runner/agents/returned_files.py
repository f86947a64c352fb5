"""Finds the images and other files in what an agent sends.

Content comes only from the message itself. A path or URL in it is never opened: the runner is
outside the agent's sandbox, and would read there what the agent may not.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

_DATA_URI = re.compile(r"data:([^,]{0,200}),", re.IGNORECASE)


@dataclass(frozen=True)
class ReturnedFile:
    title: str
    uri: str
    mime_type: str
    content: bytes | None  # None for a link.


def file_in(block: Mapping[str, Any]) -> ReturnedFile:
    """Read a content block that is not text. ACP's blocks and MCP's have the same form."""
    resource = block.get("resource")
    fields = resource if isinstance(resource, dict) else block

    def text(*names: str) -> str:
        return next((v for name in names if isinstance(v := fields.get(name), str) and v), "")

    uri, mime_type, content = text("uri"), text("mimeType"), None
    if inline := _DATA_URI.match(uri):
        form, data, uri = inline[1], uri[inline.end() :], ""
        mime_type = mime_type or form
        content = _decoded(data) if form.endswith(";base64") else unquote_to_bytes(data)
    if encoded := text("data", "blob"):
        content = _decoded(encoded)
    elif isinstance(written := fields.get("text"), str):
        content, mime_type = written.encode(), mime_type or "text/plain"
    name = text("title", "name")
    title = ("" if _DATA_URI.match(name) else name) or uri or str(block.get("type"))
    return ReturnedFile(title, uri, mime_type.partition(";")[0].strip().lower(), content)


def files_in(output: Any) -> list[ReturnedFile]:
    """Return the files that a tool's result contains. A link to one is no such file."""
    match output:
        case list():
            return [file for part in output for file in files_in(part)]
        case {"type": "image" | "audio" | "resource" | "resource_link"}:
            return [] if (file := file_in(output)).content is None else [file]
        case {"content": list(blocks)} | {"result": {"content": list(blocks)}}:
            return files_in(blocks)
    return []


def _decoded(encoded: str) -> bytes | None:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        return None
