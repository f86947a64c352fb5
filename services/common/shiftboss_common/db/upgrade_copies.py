"""Removes the pre-upgrade copies of a database that still hold deleted rows."""

import contextlib
import sqlite3
from collections.abc import Collection
from pathlib import Path

from shiftboss_common.db.schema import COPIES


def remove_containing(database: Path, table: str, ids: Collection[str | int]) -> None:
    """Delete each copy whose `table` has one of these ids. This blocks.

    A copy has an older schema, which this version cannot edit, so the whole file is deleted.
    """
    for copy in database.with_name(COPIES).glob(f"{database.stem}.*"):
        if _may_have(copy, table, ids):
            copy.unlink()


def _may_have(copy: Path, table: str, ids: Collection[str | int]) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(f"{copy.as_uri()}?immutable=1", uri=True)) as db:
            query = f"SELECT 1 FROM {table} WHERE id = ?"
            return any(db.execute(query, [id]).fetchone() for id in ids)
    except sqlite3.DatabaseError:  # An incomplete copy, left by a crash.
        return True
