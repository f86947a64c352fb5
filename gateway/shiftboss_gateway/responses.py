"""Builds the gateway's JSON responses."""

import json
import re
from collections.abc import Mapping

from starlette.responses import Response

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

# JSON allows these characters unescaped, but terminals interpret some of them, and line readers
# split lines at others.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def json_line(content: object) -> bytes:
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"


def json_response(line: bytes, code: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(line, code, {**HEADERS, **headers}, "application/json")
