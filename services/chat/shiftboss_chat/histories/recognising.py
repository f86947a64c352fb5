"""Tells from a file's content which format it has."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from shiftboss_chat.histories import content, formats
from shiftboss_chat.histories.readers import BadRecord, DocumentFormat, LogFormat, Record

_SQLITE_MAGIC = b"SQLite format 3\0"
_FIRST_RECORDS = 50
_FIRST_LINES = 2000
_FIRST_BYTES = 8 << 20


class NoHistory(Exception):
    def __init__(self, why: str = "no known agent writes such a file") -> None:
        super().__init__(f"The file is not a history: {why}.")


@dataclass(frozen=True)
class Document:
    format: DocumentFormat
    content: Record


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def recognise(path: Path) -> Document | LogFormat:
    records, blank = _first_records(path)
    if blank:
        raise NoHistory("it is empty")
    # Try documents first: a one-line document can look like the header of a log.
    if len(records) == 1 and (found := _as_document(records[0])):
        return found
    for log_format in formats.LOG_FORMATS if records else ():
        if log_format.recognises(records):
            return log_format
    in_lines = bool(records)
    del records
    try:
        with content.open_content(path) as stream:
            whole = content.document(stream)
    except BadRecord as error:
        raise NoHistory(f"it {error}") from None
    if whole and (found := _as_document(whole)):
        return found
    if whole is None and not in_lines:
        raise NoHistory("it is neither one JSON object nor a JSON object on each line")
    raise NoHistory


def _as_document(record: Record) -> Document | None:
    fitting = (each for each in formats.DOCUMENT_FORMATS if each.recognises(record))
    return next((Document(each, record) for each in fitting), None)


def _first_records(path: Path) -> tuple[list[Record], bool]:
    """Return the records at the start of a file, and whether it has nothing but blank lines."""
    records: list[Record] = []
    size, blank = 0, True
    with content.open_content(path) as stream:
        for line in itertools.islice(content.lines(stream, content.LogCursor()), _FIRST_LINES):
            blank = blank and line.record is None and not line.fault
            if line.record is not None:
                records.append(line.record)
                size += line.end.offset - line.start.offset
            if len(records) == _FIRST_RECORDS or (len(records) > 1 and size > _FIRST_BYTES):
                break
    return records, blank
