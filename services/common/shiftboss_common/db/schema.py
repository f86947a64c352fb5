"""Migrates a database. A migration's id is its file name, which starts with a UTC time.

As a program, it reads a JSON list from standard input, and calls `migrate` with each entry.
"""

import contextlib
import json
import os
import re
import sqlite3
import sys
import threading
from pathlib import Path

from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from shiftboss_common.db import damage, sqlite_features
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size

DEFAULT_PAGE_BYTES = 4096
COPIES = "before-upgrade"  # The folder in the home that holds the copies made before migrations.
NEWER = "DATABASE_NEWER"
_KEPT_COPIES = 2  # Of each database.
_REVISION = re.compile(r"2\d{7}T\d{4}")
# Alembic's context is global, so two threads that migrate at once collide.
_ALEMBIC = threading.Lock()


def migrate(path: Path, migrations: Path, page_bytes: int = DEFAULT_PAGE_BYTES) -> None:
    """Check a database and apply pending migrations, after saving a copy of it.

    `page_bytes` applies only to a new file.
    """
    sqlite_features.require()
    known, marker = _revisions(migrations), damage.StateMarker(path)
    with marker.locked():
        current = _known_revision(path, known, marker.required_depth())
        if current != known[-1]:
            if current is not None:
                _keep_copy(path, current)
            try:
                with _ALEMBIC:
                    _upgrade(path, migrations, page_bytes)
            except (sqlite3.Error, DBAPIError) as error:
                if failure := damage.storage_failure(path, getattr(error, "orig", error)):
                    raise failure from None
                raise
        marker.mark_open()


def is_current(path: Path, migrations: Path) -> bool:
    """Return whether a database has every migration. Another process may have it open.

    Raises if the file has a newer schema or obvious damage.
    """
    sqlite_features.require()
    known = _revisions(migrations)
    return _known_revision(path, known, damage.Depth.MINIMAL) == known[-1]


def _revisions(migrations: Path) -> list[str]:
    return sorted(file.stem for file in migrations.glob("2*.py"))


def _known_revision(path: Path, known: list[str], depth: damage.Depth) -> str | None:
    revision = damage.examine(path, depth)
    if revision is not None and revision not in known:
        raise _unknown(path, revision, known[-1])
    return revision


def _unknown(path: Path, revision: str, latest: str) -> ShiftbossError:
    if not (_REVISION.match(revision) and revision > latest):
        return damage.damaged(path, f"its schema, {one_line(revision, 60)}, is not this service's")
    return FailedPrecondition(
        f"{path} was written by a newer Shiftboss (schema {one_line(revision, 60)}) and was left"
        " untouched; upgrade Shiftboss to open it.",
        reason=NEWER,
    )


def _keep_copy(path: Path, revision: str) -> None:
    folder = path.with_name(COPIES)
    copy, draft = folder / f"{path.stem}.{revision}.db", folder / f"{path.stem}.draft"
    with contextlib.closing(damage.connect_read_only(path)) as source:
        with damage.explaining(path):
            damage.check(source, path, damage.Depth.PAGES)
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            draft.unlink(missing_ok=True)
            copy_database(source, draft)
            draft.replace(copy)
            flush(folder)
        except (OSError, sqlite3.Error) as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise FailedPrecondition(
                f"{path} was not upgraded, since it could not be copied to {folder} first"
                f" ({getattr(error, 'strerror', error)}); make room there for"
                f" {format_size(path.stat().st_size)}, and start again.",
                reason="COPY_FAILED",
            ) from None
    # Always keep the new copy. After a downgrade, its name does not sort last.
    others = sorted(set(folder.glob(f"{path.stem}.2*.db")) - {copy}, reverse=True)
    for old in others[_KEPT_COPIES - 1 :]:
        old.unlink()


def copy_database(source: sqlite3.Connection, path: Path) -> None:
    """Copy a database, including the commits in its write-ahead log, to a new private file."""
    path.touch(mode=0o600, exist_ok=False)
    with contextlib.closing(sqlite3.connect(path)) as target:
        target.execute("PRAGMA journal_mode = OFF")
        source.backup(target)
    flush(path)


def flush(path: Path) -> None:
    """Flush a file's content, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _upgrade(path: Path, migrations: Path, page_bytes: int) -> None:
    # Alembic is slow to import and uses much memory, and most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    path.touch(mode=0o600)
    engine = create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(path, isolation_level=None),
        poolclass=NullPool,
    )
    config = Config()
    config.set_main_option("path_separator", "newline")
    for option, folder in (
        ("script_location", Path(__file__).with_name("alembic")),
        ("version_locations", migrations),
    ):
        config.set_main_option(option, str(folder).replace("%", "%%"))
    with engine.connect() as connection:
        connection.exec_driver_sql(f"PRAGMA page_size = {page_bytes}")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        connection.commit()


if __name__ == "__main__":
    for database, folder, size in json.load(sys.stdin):
        migrate(Path(database), Path(folder), size)
