"""The interfaces of the three kinds of history format: logs, documents and databases."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from shiftboss_chat.histories.changes import Change

# Parsed JSON, with no lone surrogate left in it.
Record = dict[str, Any]


class BadRecord(ValueError):
    """A record is malformed. The message says how. Only that record is skipped."""


@dataclass(frozen=True)
class Log:
    """A file of JSON lines that grows at its end."""

    path: Path
    # Yields the offset and the record of each earlier line that holds these bytes. It reads the
    # file again, so it is for rare events, such as finding the place that a rewind goes back to.
    look_back: Callable[[bytes], Iterator[tuple[int, Record]]]


class LogReader(Protocol):
    """A resumable reader: stopping and resuming from `state` does not alter the changes."""

    def read(self, record: Record, offset: int) -> Iterable[Change]:
        """Return the changes for the line at this offset. After an error the reader still works."""

    def end(self) -> Iterable[Change]:
        """Return the changes that waited for a later line, when the log has none."""

    def state(self) -> Record:
        """Return JSON from which a new reader can resume. Its size does not grow with the log."""


class LogFormat(Protocol):
    def recognises(self, first_records: Sequence[Record]) -> bool: ...

    def reader(self, log: Log, state: Record | None) -> LogReader: ...


class DocumentFormat(Protocol):
    """A file that is one JSON object, and is rewritten whole."""

    def recognises(self, document: Record) -> bool: ...

    def read(self, document: Record, path: Path) -> Iterable[Change]:
        """Return a document's changes. Item ids are stable across versions of the file."""


@dataclass(frozen=True)
class Skipped:
    """A part of a database that could not be read."""

    reason: str


class DatabaseFormat(Protocol):
    """An SQLite file with many conversations, whose rows change in place."""

    def recognises(self, db: sqlite3.Connection) -> bool: ...

    def versions(self, db: sqlite3.Connection) -> Mapping[str, str]:
        """Map the agent's id for each conversation to a string that changes when it changes."""

    def read(self, db: sqlite3.Connection, own_id: str) -> Iterable[Change | Skipped]:
        """Read one conversation whole. Items keep their ids from one reading to the next."""
