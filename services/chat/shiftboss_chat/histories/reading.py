"""Reads what is new in one file into the outbox, with a checkpoint wherever a batch ends."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from shiftboss.internal.chat.v1.history_pb2 import Begin, Checkpoint, Source
from shiftboss_chat.histories import content, formats
from shiftboss_chat.histories.changes import Change, Unknown
from shiftboss_chat.histories.content import LogCursor
from shiftboss_chat.histories.file_signatures import file_signature
from shiftboss_chat.histories.outbox import Outbox, encode
from shiftboss_chat.histories.readers import BadRecord, Log, LogFormat, LogReader, Record, Skipped
from shiftboss_chat.histories.recognising import Document, NoHistory, is_database, recognise
from shiftboss_chat.histories.tally import Tally

# What a format raises on a record whose fields are not of the types that it expects.
RECORD_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
_WAL_MODE_AT, _WAL_MODE = 18, b"\x02"


@dataclass
class FileReader:
    path: Path  # The path as the user gave it, for messages.
    real_path: Path
    signature: str  # Taken before reading, so the next import notices a change made meanwhile.
    known: Mapping[str, Source]  # The server's checkpoints, keyed by `Source.part`.
    outbox: Outbox
    tally: Tally
    on_offset: Callable[[int], None]
    _offset: int = 0  # The offset of the log line that is being read.

    def run(self) -> None:
        if is_database(self.real_path):
            self._read_database()
        elif isinstance(found := recognise(self.real_path), Document):
            self.tally.histories.add(self.path)
            changes = partial(found.format.read, found.content, self.real_path)
            self._read_whole("", changes, lambda: self.signature)
        else:
            self.tally.histories.add(self.path)
            self._read_log(found)

    def _read_log(self, log_format: LogFormat) -> None:
        last = self._source("").checkpoint
        cursor = LogCursor(last.offset, last.lines, last.checksum)
        log = Log(self.real_path, self._look_back)
        with content.open_content(self.real_path) as stream:
            if cursor.offset and content.skip_to(stream, cursor):
                try:
                    reader = log_format.reader(log, json.loads(last.reader_state))
                except RECORD_ERRORS:
                    reader = self._replayed(log_format.reader(log, None), cursor)
                self._read_lines(reader, stream, cursor, last.reading)
                return
        with content.open_content(self.real_path) as stream:
            self._read_lines(log_format.reader(log, None), stream, LogCursor(), last.reading + 1)

    def _replayed(self, reader: LogReader, cursor: LogCursor) -> LogReader:
        """Rebuild a reader's state by replaying the log up to a cursor.

        This is needed when the server did not keep the state, or another version saved it.
        """
        for offset, record in content.records(self.real_path, before=cursor.offset):
            self._offset = offset
            with contextlib.suppress(*RECORD_ERRORS):
                list(reader.read(record, offset))
        return reader

    def _look_back(self, containing: bytes) -> Iterator[tuple[int, Record]]:
        return content.records(self.real_path, containing, before=self._offset)

    def _read_lines(
        self, reader: LogReader, stream: BinaryIO, cursor: LogCursor, reading: int
    ) -> None:
        self._begin("", reading, whole=False)
        signature = self.signature
        for line in self._readable(content.lines(stream, cursor)):
            if line is None:
                signature = ""
                break
            if line.too_long or (line.fault and line.ended):
                self.tally.skip(self.path, line.number, line.fault)
            if line.fault and not line.ended:
                break  # It is still being written.
            if line.record is not None:
                self._offset = cursor.offset
                changes = partial(reader.read, line.record, cursor.offset)
                for encoded in self._encoded(changes, line.number):
                    self.outbox.add(encoded)
                    del encoded  # Else a long item stays in memory while the server stores it.
                del changes
            cursor, line.record = line.end, None
            if self.outbox.full:
                self.outbox.cut(_checkpoint(reading, cursor, reader))
                self.on_offset(cursor.offset)
        for encoded in self._encoded(reader.end, cursor.lines):
            self.outbox.add(encoded)
        self.outbox.end(_checkpoint(reading, cursor, reader, signature))

    def _readable(self, lines: Iterator[content.Line]) -> Iterator[content.Line | None]:
        """Yield the lines, then None if reading fails, so that the earlier lines are kept."""
        try:
            yield from lines
        except content.READ_ERRORS as error:
            self.tally.skip(self.path, 0, f"The file cannot be read to its end ({error}).")
            yield None

    def _read_database(self) -> None:
        uri, unlocked = read_only_uri(self.real_path)
        with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            db.text_factory = lambda data: data.decode(errors="replace")
            found = next((each for each in formats.DATABASE_FORMATS if each.recognises(db)), None)
            if found is None:
                raise NoHistory
            self.tally.histories.add(self.path)

            def if_unchanged(signature: str) -> str:
                """Return the signature, or "" to force a reread if an unlocked file changed."""
                return (
                    ""
                    if unlocked and file_signature(self.real_path) != self.signature
                    else signature
                )

            for own_id, version in found.versions(db).items():
                signature = f"at {version}"
                if own_id and self._source(own_id).checkpoint.stamp != signature:
                    db.execute("BEGIN")
                    changes = partial(found.read, db, own_id)
                    self._read_whole(own_id, changes, partial(if_unchanged, signature))
                    db.execute("ROLLBACK")
        self._read_whole("", tuple, lambda: self.signature)

    def _read_whole(
        self,
        part: str,
        changes: Callable[[], Iterable[Change | Skipped]],
        signature: Callable[[], str],
    ) -> None:
        reading = self._source(part).checkpoint.reading + 1
        self._begin(part, reading, whole=True)
        failures: list[Exception] = []
        for encoded in self._encoded(changes, 0, failures.append):
            self.outbox.add(encoded)
            if self.outbox.full:
                self.outbox.cut(Checkpoint(reading=reading))
        # A checkpoint with a stamp also tells the server that the items which were not sent are
        # gone from the source.
        self.outbox.end(Checkpoint(reading=reading, stamp="" if failures else signature()))

    def _encoded(
        self,
        changes: Callable[[], Iterable[Change | Skipped]],
        line: int,
        on_failure: Callable[[Exception], None] = lambda error: None,
    ) -> Iterator[list[bytes]]:
        try:
            for change in changes():
                if isinstance(change, Unknown):
                    self.tally.unknown(self.path, line, change.type)
                elif isinstance(change, Skipped):
                    self.tally.skip(self.path, line, _sentence(change.reason))
                else:
                    yield encode(change)
        except RECORD_ERRORS as error:
            how = f"a record is not as its type requires ({type(error).__name__}: {error})"
            reason = str(error) if isinstance(error, BadRecord) else how
            self.tally.skip(self.path, line, _sentence(reason))
            on_failure(error)

    def _source(self, part: str) -> Source:
        return self.known.get(part) or Source()

    def _begin(self, part: str, reading: int, *, whole: bool) -> None:
        self.outbox.begin(
            Begin(
                path=os.fsencode(self.real_path),
                part=part,
                version=self._source(part).version,
                reading=reading,
                whole=whole,
                write_time=self.real_path.stat().st_mtime_ns // 1000,
            )
        )


def _checkpoint(
    reading: int, cursor: LogCursor, reader: LogReader, signature: str = ""
) -> Checkpoint:
    return Checkpoint(
        reading=reading,
        stamp=signature,
        offset=cursor.offset,
        lines=cursor.lines,
        checksum=cursor.checksum,
        reader_state=json.dumps(reader.state()),
    )


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:].removesuffix('.')}."


def read_only_uri(path: Path) -> tuple[str, bool]:
    """Return a URI that opens a database without creating files, and whether it takes no lock."""
    uri = f"{path.as_uri()}?mode=ro"
    with path.open("rb") as file:
        in_wal_mode = file.read(_WAL_MODE_AT + 1)[_WAL_MODE_AT:] == _WAL_MODE
    if in_wal_mode and not Path(f"{path}-wal").exists():
        # No process has the database open. Without `immutable`, even a reader would create the -wal
        # and -shm files and leave them behind.
        return f"{uri}&immutable=1", True
    return uri + ("&readonly_shm=1" if Path(f"{path}-shm").exists() else ""), False
