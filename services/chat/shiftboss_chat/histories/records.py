"""Finds and reads an agent's history of one conversation, without a server."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from shiftboss_chat.histories import content, formats
from shiftboss_chat.histories.changes import Amend, Change, Put, Undo, own_id_in, safe_id
from shiftboss_chat.histories.formats.places import history_files
from shiftboss_chat.histories.readers import Log, LogFormat, Record, Skipped
from shiftboss_chat.histories.reading import RECORD_ERRORS, read_only_uri
from shiftboss_chat.histories.recognising import Document, NoHistory, is_database, recognise

# Every agent puts a conversation's id in its file's name. Gemini CLI uses only this many
# characters.
_ID_CHARACTERS_IN_NAMES = 8


def files_for(own_id: str, places: Iterable[Path]) -> list[Path]:
    """Return the files that may hold a conversation, going by their names."""
    hint, found = own_id[:_ID_CHARACTERS_IN_NAMES], list[Path]()
    for place in places:
        if place.is_dir():
            found += (file for file in history_files(place) if hint in file.name and file.is_file())
        elif place.is_file():
            found.append(place)
    return found


def changes_in(file: Path, own_id: str) -> Iterator[Put | Amend | Undo]:
    """Yield one conversation's changes from a file. Malformed records are skipped."""
    wanted = safe_id(own_id)
    with contextlib.suppress(NoHistory, *RECORD_ERRORS):
        for change in _changes(file, own_id):
            if (
                isinstance(change, Put | Amend | Undo)
                and own_id_in(change.conversation_id) == wanted
            ):
                yield change


def _changes(file: Path, own_id: str) -> Iterator[Change | Skipped]:
    if is_database(file):
        uri, _ = read_only_uri(file)
        with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            db.text_factory = lambda data: data.decode(errors="replace")
            db.execute("BEGIN")
            for each in formats.DATABASE_FORMATS:
                if each.recognises(db):
                    yield from each.read(db, own_id)
    elif isinstance(found := recognise(file), Document):
        yield from found.format.read(found.content, file)
    else:
        yield from _log_changes(file, found)


def _log_changes(file: Path, log_format: LogFormat) -> Iterator[Change]:
    offset = 0

    def look_back(containing: bytes) -> Iterator[tuple[int, Record]]:
        return content.records(file, containing, before=offset)

    reader = log_format.reader(Log(file, look_back), None)
    for offset, record in content.records(file):
        with contextlib.suppress(*RECORD_ERRORS):
            yield from reader.read(record, offset)
    yield from reader.end()
