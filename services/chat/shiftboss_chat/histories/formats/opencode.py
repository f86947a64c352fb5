"""OpenCode's three stores: its database, its exports, and the older one of a file per object."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_chat.histories.changes import Change, Unknown
from shiftboss_chat.histories.formats.opencode_messages import Message, read_session
from shiftboss_chat.histories.formats.values import instant, mapping, mappings, parsed, string
from shiftboss_chat.histories.readers import Record, Skipped

_SESSION_ID = re.compile(r"ses_[\w-]+", re.ASCII)
_FOLDER_NAME = re.compile(r"[\w-]{1,200}", re.ASCII)
# No other table is read: some hold credentials.
_COLUMNS = {
    "session": {"id", "parent_id", "directory", "title", "time_updated", "revert"},
    "message": {"id", "session_id", "time_created", "data"},
    "part": {"id", "message_id", "session_id", "data"},
}
# Read as bytes, so that invalid UTF-8 loses only the invalid characters and not the row.
_MESSAGES = """SELECT id, time_created, CAST(data AS BLOB) FROM message WHERE session_id = ?
    ORDER BY time_created, id"""
_PARTS = "SELECT id, CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"


class OpenCodeExportFormat:
    def recognises(self, document: Record) -> bool:
        named = bool(string(mapping(document.get("info")).get("id")))
        return named and isinstance(document.get("messages"), list)

    def read(self, document: Record, path: Path) -> Iterator[Change]:
        messages = mappings(document.get("messages"))
        return read_session(
            mapping(document.get("info")),
            ((mapping(each.get("info")), mappings(each.get("parts"))) for each in messages),
        )


class OpenCodeFilesFormat:
    """The document is `storage/session/<project>/<id>.json`, which each turn rewrites."""

    def recognises(self, document: Record) -> bool:
        named = _SESSION_ID.fullmatch(string(document.get("id")))
        return bool(named) and isinstance(document.get("time"), dict)

    def read(self, document: Record, path: Path) -> Iterator[Change]:
        storage, broken = path.parent.parent.parent, list[Change]()

        def objects(kind: str, owner: Record) -> Iterator[Record]:
            if not _FOLDER_NAME.fullmatch(owner_id := string(owner.get("id"))):
                return
            for file in sorted((storage / kind / owner_id).glob("*.json")):
                if found := _load(file):
                    yield found | {"id": file.stem}
                else:
                    broken.append(Unknown(f"unreadable {kind} file"))

        messages = sorted(
            objects("message", document),
            key=lambda message: instant(mapping(message.get("time")).get("created")),
        )
        yield from read_session(document, ((m, list(objects("part", m))) for m in messages))
        yield from broken


class OpenCodeDatabaseFormat:
    def recognises(self, db: sqlite3.Connection) -> bool:
        return all(columns <= _columns(db, table) for table, columns in _COLUMNS.items())

    def versions(self, db: sqlite3.Connection) -> Mapping[str, str]:
        """Return a version for each session, computed from all three tables.

        A part can change while its session's row does not.
        """
        versions = {
            own_id: f"{updated}:{revert}"
            for own_id, updated, revert in db.execute(
                "SELECT id, time_updated, hex(revert) FROM session ORDER BY id"
            )
            if own_id and isinstance(own_id, str)
        }
        for table in ("message", "part"):
            change = "time_updated" if "time_updated" in _columns(db, table) else "length(data)"
            # Without the modulus, the sum of timestamps would be too large for an exact float.
            for own_id, rows, total in db.execute(
                f"SELECT session_id, count(*), total({change} % 1000000007)"
                f" FROM {table} GROUP BY session_id"
            ):
                if own_id in versions:
                    versions[own_id] += f":{rows}:{total:.0f}"
        return versions

    def read(self, db: sqlite3.Connection, own_id: str) -> Iterator[Change | Skipped]:
        created = "time_created" if "time_created" in _columns(db, "session") else "NULL"
        row = db.execute(
            f"SELECT {created}, CAST(parent_id AS BLOB), CAST(directory AS BLOB),"
            " CAST(title AS BLOB), CAST(revert AS BLOB) FROM session WHERE id = ?",
            (own_id,),
        ).fetchone()
        if row is None:  # It was deleted since it was listed.
            return
        parent, directory, title, revert = map(_decoded, row[1:])
        session = {
            "id": own_id,
            "parentID": parent,
            "directory": directory,
            "title": title,
            "time": {"created": row[0]},
            "revert": parsed(revert),
        }
        skipped: list[Skipped] = []
        yield from read_session(session, _messages(db, own_id, skipped))
        yield from skipped


def _messages(db: sqlite3.Connection, own_id: str, skipped: list[Skipped]) -> Iterator[Message]:
    def load(table: str, row_id: object, data: bytes | None) -> Record:
        if isinstance(found := parsed(_decoded(data)), dict):
            return found | {"id": row_id}
        skipped.append(Skipped(f"The data of the {table} {row_id} is not a JSON object."))
        return {}

    for message_id, created, data in db.execute(_MESSAGES, (own_id,)):
        message = {"id": message_id, "time": {"created": created}}
        message |= load("message", message_id, data)
        parts = (load("part", *row) for row in db.execute(_PARTS, (message_id,)))
        yield message, list(filter(None, parts))


def _columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {row[1] for row in db.execute(f"PRAGMA table_info({table})")}


def _decoded(data: bytes | None) -> str:
    return (data or b"").decode("utf-8-sig", errors="replace")


def _load(file: Path) -> Record:
    try:
        return mapping(parsed(_decoded(file.read_bytes()))) if file.is_file() else {}
    except OSError:
        return {}
