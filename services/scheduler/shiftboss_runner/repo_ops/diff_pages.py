"""Cuts a diff into pages: between files if it can, or else between lines."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shiftboss.scheduler.v1.work_pb2 import SplitFile
from shiftboss_common.text.units import KIB

# Every line of a hunk has a prefix, so a file's content cannot imitate these.
_NEXT_FILE = b"\ndiff --git "
_NEXT_HUNK = b"\n@@ "
_HUNK_START = re.compile(rb"\n@@ -(\d+)(?:,\d+)? \+(\d+)")
_MAX_HEADER_BYTES = 128 * KIB  # Six paths, in which git may write each byte as four.


@dataclass(frozen=True)
class Page:
    offset: int
    size: int
    split_file: SplitFile | None = None


def paginate(descriptor: int, page_bytes: int) -> list[Page]:
    """Return a diff's pages. A file that is too large for one gets pages of its own."""
    pages: list[Page] = []
    offset, total = 0, os.fstat(descriptor).st_size
    while offset < total:
        size = len(_fitting(descriptor, offset, page_bytes))
        ahead = os.pread(descriptor, size + len(_NEXT_FILE) - 1, offset)
        whole_files = size if offset + size == total else ahead.rfind(_NEXT_FILE) + 1
        pages += (
            [Page(offset, whole_files)] if whole_files else _split(descriptor, offset, page_bytes)
        )
        offset = pages[-1].offset + pages[-1].size
    return pages or [Page(0, 0)]


def _fitting(descriptor: int, offset: int, page_bytes: int) -> bytes:
    """Return the whole characters from an offset on that fit a page once they are decoded."""
    left = os.fstat(descriptor).st_size - offset
    for size in (page_bytes, page_bytes // 3):  # Each byte that is not UTF-8 becomes three.
        data = os.pread(descriptor, size, offset)
        text, used = codecs.utf_8_decode(data, "replace", left <= size)
        if len(text.encode()) <= page_bytes:
            break
    return data[:used]


def _parts(descriptor: int, offset: int, page_bytes: int) -> Iterator[bytes]:
    """Yield the pages of the file that starts at an offset."""
    while data := _fitting(descriptor, offset, page_bytes):
        ahead = os.pread(descriptor, len(data) + len(_NEXT_FILE) - 1, offset)
        if end := ahead.find(_NEXT_FILE) + 1:
            yield data[:end]
            return
        yield (part := data[: data.rfind(b"\n") + 1] or data)
        offset += len(part)


def _split(descriptor: int, offset: int, page_bytes: int) -> list[Page]:
    start = os.pread(descriptor, _MAX_HEADER_BYTES, offset)
    header = start.partition(_NEXT_FILE)[0].partition(_NEXT_HUNK)[0].removesuffix(b"\n") + b"\n"
    hunks_offset = offset + len(header)
    parts: list[tuple[Page, SplitFile]] = []
    added = removed = old = new = 0
    prefix = b""
    for number, data in enumerate(_parts(descriptor, offset, page_bytes), 1):
        line_prefix = prefix.decode(errors="replace")
        file = SplitFile(part=number, old_line=old, new_line=new, line_prefix=line_prefix)
        parts.append((Page(offset, len(data), file), file))
        # From here on, a newline stands for each line of a hunk that begins on this page.
        hunks = data[max(hunks_offset - offset, 0) :]
        lines = (hunks if prefix else b"\n" + hunks).removesuffix(b"\n")
        added, removed = added + lines.count(b"\n+"), removed + lines.count(b"\n-")
        old, new = _line_numbers_after(lines, old, new)
        prefix = b"" if data.endswith(b"\n") else prefix or data[:1]
        offset += len(data)
    for _, file in parts:
        file.header, file.part_count = header.decode(errors="replace"), len(parts)
        file.added_lines, file.removed_lines = added, removed
    return [page for page, _ in parts]


def _line_numbers_after(lines: bytes, old: int, new: int) -> tuple[int, int]:
    if hunk := _HUNK_START.match(lines, max(lines.rfind(_NEXT_HUNK), 0)):
        old, new, lines = int(hunk[1]), int(hunk[2]), lines[hunk.end() :]
    count = lines.count(b"\n") - lines.count(b"\n\\")  # "\ No newline at end of file"
    return old + count - lines.count(b"\n+"), new + count - lines.count(b"\n-")
