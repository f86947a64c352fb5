"""Copies conversations between OpenCode's database and a sandbox's own.

The user's database also holds other conversations, log-ins, permissions and commands. None of
those cross, in either direction.
"""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shiftboss_runner.sandbox.agents import untrusted
from shiftboss_runner.sandbox.agents.histories import MAX_BYTES, Places
from shiftboss_runner.sandbox.agents.needs import Start

_INSIDE = "opencode.db"
# The tables of a conversation, each with the column that has its id.
_TABLES = {
    **dict.fromkeys(("message", "part", "todo"), "session_id"),
    **dict.fromkeys(("session_message", "session_context_epoch"), "session_id"),
    "event_sequence": "aggregate_id",
}
_TEXTS = ("message", "part")
_MIGRATIONS = ("migration", "data_migration", "__drizzle_migrations")
_SETTINGS_COLUMNS = ("permission", "share_url", "workspace_id", "revert")
_SECONDS = 60

Row = Mapping[str, Any]


class DatabaseHistory:
    def lend(self, start: Start, places: Places, id: str) -> dict[str, int]:
        if not (path := places.users / places.history).exists():
            _create(start)
        if not (id and path.exists()):
            return {}
        with _connected(path) as users, _connected(places.inside / _INSIDE) as inside:
            for (sql,) in users.execute("SELECT sql FROM sqlite_master WHERE sql LIKE 'CREATE %'"):
                if not sql.startswith("CREATE TABLE sqlite_"):
                    inside.execute(sql)
            for table in _MIGRATIONS:
                _insert(inside, table, _rows(users, table))
            sessions = list(_rows(users, "session", "? IN (id, parent_id)", id))
            for session in sessions:
                _copy(session, users, inside, places)
            return {session["id"]: _checksum(inside, session["id"]) for session in sessions}

    def collect(self, places: Places) -> None:
        if not os.path.lexists(places.inside / _INSIDE):
            return
        if not (path := places.users / places.history).exists():
            raise OSError(f"{path} does not exist")
        # SQLite would follow links, so it gets a copy.
        with tempfile.TemporaryDirectory(dir=places.inside.parent) as scratch:
            for name in (_INSIDE, f"{_INSIDE}-wal"):
                with (
                    contextlib.suppress(FileNotFoundError),
                    untrusted.opened(places.inside, name, MAX_BYTES) as file,
                    Path(scratch, name).open("wb") as copy,
                ):
                    shutil.copyfileobj(file, copy)
            with _connected(Path(scratch, _INSIDE)) as inside, _connected(path) as users:
                for session in list(_rows(inside, "session")):
                    _store(session, inside, users, places)


def _store(
    session: Row, inside: sqlite3.Connection, users: sqlite3.Connection, places: Places
) -> None:
    id = session["id"]
    if not (known := list(_rows(users, "session", "id = ?", id))):
        _copy(session, inside, users, places)
    elif id not in places.lent:  # It is another conversation.
        return
    elif _checksum(users, id) == places.lent[id]:
        _copy(session, inside, users, places, {key: known[0].get(key) for key in _SETTINGS_COLUMNS})
    else:  # It went on elsewhere meanwhile, so keep both parts.
        for table in _TEXTS:
            is_new = "session_id = ? AND time_created >= ?"
            _insert(users, table, _rows(inside, table, is_new, id, places.lent_at_ms))


def _checksum(db: sqlite3.Connection, id: str) -> int:
    """Return a number that changes with what was said in a conversation, in any order of rows."""
    rows = (row for table in _TEXTS for row in _rows(db, table, "session_id = ?", id))
    return sum(zlib.crc32(ascii((row["id"], row["data"])).encode()) for row in rows)


def _create(start: Start) -> None:
    """Have OpenCode make the user's database, since a schema from a sandbox cannot be trusted."""
    *program, last = start.command
    if last != "acp" or not all(start.trusts(Path(word)) for word in program if word[:1] == "/"):
        return
    folders = (f for f in start.users_path.split(os.pathsep) if f[:1] == "/")
    env = start.with_prefix("HOME", "XDG_", "OPENCODE_DB") | {
        "PATH": os.pathsep.join(folder for folder in folders if start.trusts(Path(folder))),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_PURE": "1",
    }
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # `collect` reports the lack.
        command = [*program, "db", "SELECT 1"]
        subprocess.run(
            command, cwd="/", env=env, input=b"", capture_output=True, timeout=_SECONDS, check=False
        )


@contextlib.contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    deadline = time.monotonic() + _SECONDS
    with contextlib.closing(sqlite3.connect(path, timeout=_SECONDS)) as db, db:
        db.row_factory = sqlite3.Row
        db.text_factory = lambda data: data.decode(errors="replace")
        db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        db.execute("PRAGMA trusted_schema = OFF")
        yield db


def _copy(
    session: Row,
    source: sqlite3.Connection,
    target: sqlite3.Connection,
    places: Places,
    settings: Row | None = None,
) -> None:
    id, now = session["id"], int(time.time() * 1000)
    project = {"id": session["project_id"], "worktree": places.checkout, "sandboxes": "[]"}
    if project["id"] == "global":  # OpenCode's project for all that is in no repository.
        project["worktree"] = "/"
    _insert(target, "project", [project | {"time_created": now, "time_updated": now}])
    target.execute("DELETE FROM session WHERE id = ?", (id,))
    own = {"directory": places.directory, **(settings or dict.fromkeys(_SETTINGS_COLUMNS))}
    _insert(target, "session", [{**session, **own}])
    for table, column in _TABLES.items():
        if _columns(target, table):
            target.execute(f"DELETE FROM {table} WHERE {column} = ?", (id,))
            _insert(target, table, _rows(source, table, f"{column} = ?", id))


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    """Return the columns of an ordinary table. A view of that name could be endless."""
    ordinary = "SELECT 1 FROM sqlite_master WHERE name = ? AND type = 'table' AND rootpage > 0"
    if not db.execute(ordinary, (table,)).fetchone():
        return []
    return [row["name"] for row in db.execute(f"PRAGMA table_info({table})")]


def _rows(db: sqlite3.Connection, table: str, where: str = "1", *values: object) -> Iterator[Row]:
    if _columns(db, table):
        yield from map(dict, db.execute(f"SELECT * FROM {table} WHERE {where}", values))


def _insert(db: sqlite3.Connection, table: str, rows: Iterable[Row]) -> None:
    """Add rows, with the columns that both versions have. No existing row is replaced."""
    columns = _columns(db, table)
    for row in rows:
        if shared := [column for column in columns if column in row]:
            names, marks = '", "'.join(shared), ", ".join("?" * len(shared))
            values = [row[column] for column in shared]
            db.execute(f'INSERT OR IGNORE INTO {table} ("{names}") VALUES ({marks})', values)
