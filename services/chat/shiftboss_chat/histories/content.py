"""Reads JSON from a file that may be compressed, in UTF-16, or partly damaged."""

import codecs
import contextlib
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import zstandard

from shiftboss_chat.histories.readers import BadRecord, Record
from shiftboss_common.text.decoding import encoding_of
from shiftboss_common.text.plain import encodable

MAX_LINE_BYTES = 64 << 20
MAX_DOCUMENT_BYTES = 100 << 20
# What reading a file, as opposed to parsing it, can raise.
READ_ERRORS = (OSError, zstandard.ZstdError)

_CHUNK_BYTES = 1 << 20
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A crash can leave NULs between lines, and joining files leaves a BOM at the start of one.
_PADDING = "\ufeff\0 \t\r\n"
_DOCUMENT_START = re.compile(rb"(?:\xef\xbb\xbf|\s)*(?:Exporting session:[^\n]*\n\s*)?(?=\{)")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder(strict=False)  # Accepts raw control characters in strings.


class _Utf16AsUtf8(io.RawIOBase):
    """Transcodes a UTF-16 stream, such as PowerShell's `>` writes, to UTF-8."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-16")("replace")
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            if not (chunk := self._stream.read(_CHUNK_BYTES)):
                break
            self._ready = io.BytesIO(self._decoder.decode(chunk).encode())
        return count


@contextlib.contextmanager
def open_content(path: Path) -> Iterator[BinaryIO]:
    """Open a file as a decompressed stream of UTF-8. The stream may not be seekable."""
    with path.open("rb", buffering=64 << 10) as file:
        stream = cast("io.BufferedReader[Any]", file)
        if stream.peek(4).startswith(_ZSTD_MAGIC):
            unpacked = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            stream = io.BufferedReader(cast(Any, unpacked), 64 << 10)
        if encoding_of(stream.peek(2)) == "UTF-16":
            stream = io.BufferedReader(_Utf16AsUtf8(stream), 64 << 10)
        yield stream


@dataclass(frozen=True, slots=True)
class LogCursor:
    """A position in a log, with a checksum that shows whether the bytes before it have changed."""

    offset: int = 0
    lines: int = 0
    checksum: int = 0


@dataclass(slots=True)
class Line:
    """One line of a log. It has a record, or a `fault` that says why not, or is blank."""

    start: LogCursor
    end: LogCursor
    record: Record | None = None
    fault: str = ""

    @property
    def number(self) -> int:
        return self.start.lines + 1

    @property
    def ended(self) -> bool:
        return self.end.lines > self.start.lines

    @property
    def too_long(self) -> bool:
        return self.end.offset - self.start.offset - self.ended > MAX_LINE_BYTES


def skip_to(stream: BinaryIO, cursor: LogCursor) -> bool:
    """Read up to a cursor, and return whether the bytes before it still match its checksum."""
    left, checksum = cursor.offset, 0
    while left and (chunk := stream.read(min(left, _CHUNK_BYTES))):
        left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
    return not left and checksum == cursor.checksum


def lines(stream: BinaryIO, start: LogCursor, containing: bytes = b"") -> Iterator[Line]:
    """Yield lines from `start`, where the stream must be. Parse only those with `containing`."""
    while line := _next_line(stream, start, containing):
        start = line.end
        yield line
        if not line.ended:
            return  # Anything appended meanwhile is the rest of this line, not a new line.
        line.record = None  # Else two long lines are in memory at once.


def records(
    path: Path, containing: bytes = b"", before: int | None = None
) -> Iterator[tuple[int, Record]]:
    """Yield the offset and record of each line that contains these bytes, up to an offset."""
    with open_content(path) as stream:
        for line in lines(stream, LogCursor(), containing):
            if before is not None and line.start.offset >= before:
                return
            if line.record is not None:
                yield line.start.offset, line.record


def _next_line(stream: BinaryIO, start: LogCursor, containing: bytes) -> Line | None:
    data = bytearray()
    size, checksum, ended = 0, start.checksum, False
    while not ended and (chunk := stream.readline(_CHUNK_BYTES)):
        size, checksum, ended = size + len(chunk), zlib.crc32(chunk, checksum), chunk[-1] == 10
        if size - ended > MAX_LINE_BYTES:
            data.clear()
        else:
            data += chunk
    if not size:
        return None
    line = Line(start, LogCursor(start.offset + size, start.lines + ended, checksum))
    if line.too_long:
        line.fault = f"The line is over the limit of {MAX_LINE_BYTES >> 20} MiB."
    elif containing in data:
        text = data.decode(errors="replace")
        del data
        try:
            if text := text.strip(_PADDING):
                line.record = _parse(text)
        except json.JSONDecodeError as error:
            line.fault = f"The line is not valid JSON: {_describe_json_error(error)}."
        except BadRecord as error:
            line.fault = f"The line {error}."
    return line


def document(stream: BinaryIO) -> Record | None:
    """Parse a whole file as one JSON object. Return None if it is not a single object."""
    data = bytearray(stream.read(_CHUNK_BYTES))
    if not (start := _DOCUMENT_START.match(bytes(data))):
        return None
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > MAX_DOCUMENT_BYTES:
            raise BadRecord(f"is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for a document")
    del data[: start.end()]
    text = data.decode(errors="replace")
    del data
    text = text.rstrip(_PADDING)
    try:
        return _parse(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        line = error.lineno + start[0].count(b"\n")
        raise BadRecord(
            f"is not valid JSON at line {line}: {_describe_json_error(error)}"
        ) from None


def _describe_json_error(error: json.JSONDecodeError) -> str:
    what = error.msg.removesuffix(" at")
    return f"{what[0].lower()}{what[1:]} at column {error.colno}"


def _parse(text: str) -> Record:
    try:
        value = _DECODER.decode(text)
        if not isinstance(value, dict):
            raise BadRecord("is JSON, but not an object")
        return cast(Record, _without_surrogates(value)) if _SURROGATE_ESCAPE.search(text) else value
    except RecursionError:
        raise BadRecord("is nested too deeply") from None
    except (BadRecord, json.JSONDecodeError):
        raise
    except ValueError:
        raise BadRecord("holds a number with too many digits") from None


def _without_surrogates(value: object) -> object:
    """Return a parsed value without lone surrogates."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {encodable(key): _without_surrogates(inner) for key, inner in value.items()}
    if isinstance(value, Iterable):
        return [_without_surrogates(inner) for inner in value]
    return value
