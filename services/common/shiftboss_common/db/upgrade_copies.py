"""Removes the copies of a database, from before its upgrades, that hold something deleted."""

import contextlib
import sqlite3
from collections.abc import Collection
from pathlib import Path

from shiftboss_common.db.schema import COPIES


def remove_those_with(database: Path, table: str, ids: Collection[str | int]) -> None:
    """A copy has an older schema, which this version cannot edit, so it goes whole. This blocks."""
    for copy in database.with_name(COPIES).glob(f"{database.stem}.*"):
        if _may_have(copy, table, ids):
            copy.unlink()


def _may_have(copy: Path, table: str, ids: Collection[str | int]) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(f"{copy.as_uri()}?immutable=1", uri=True)) as db:
            query = f"SELECT 1 FROM {table} WHERE id = ?"
            return any(db.execute(query, [id]).fetchone() for id in ids)
    except sqlite3.DatabaseError:  # A draft that a crash cut short.
        return True
