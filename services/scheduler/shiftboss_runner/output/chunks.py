"""Cuts a command's output into items."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

USUAL_BYTES = 64 << 10
# Still fits a page if every byte decodes to U+FFFD, which triples the size.
LONGEST_BYTES = 512 << 10


@dataclass(frozen=True)
class Chunk:
    start: int
    end: int
    text: str
    complete: bool


def chunks(data: bytes, *, final: bool) -> Iterator[Chunk]:
    """Cut at line ends, so that a search finds any phrase on one line.

    Where a chunk ends depends only on the bytes, not on how they arrived. So a runner that reads
    the output again after a crash makes the same items.
    """
    start = 0
    while start < len(data):
        end = _end_of_chunk(data, start)
        complete = final or end is not None
        end = end or len(data)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        yield Chunk(start, end, decoder.decode(data[start:end], complete), complete)
        start = end


def _end_of_chunk(data: bytes, start: int) -> int | None:
    least, most = start + USUAL_BYTES, start + LONGEST_BYTES
    if (newline := data.find(b"\n", least, most)) >= 0:
        return newline + 1
    if len(data) <= most:
        return None
    if (space := max(data.rfind(mark, least, most) for mark in (b" ", b"\r"))) >= 0:
        return space + 1
    between_characters = (end for end in range(most, most - 4, -1) if data[end] & 0xC0 != 0x80)
    return next(between_characters, most)
