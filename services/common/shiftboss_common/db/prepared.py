"""Precompiled statements for the hot paths: starting a run, and storing a load reading."""

import sqlite3
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ClauseElement, Connection, text
from sqlalchemy.dialects import sqlite


class Prepared:
    """A SQLAlchemy Core statement that is compiled once, and executed directly by the driver.

    Starting a run takes about thirty small statements, and executing one through SQLAlchemy costs
    several times as much as SQLite's own work. Rows are plain tuples, in which a boolean is 0 or 1.
    """

    def __init__(self, statement: ClauseElement | str) -> None:
        clause = text(statement) if isinstance(statement, str) else statement
        compiled = clause.compile(dialect=sqlite.dialect(paramstyle="named"))
        self._sql = str(compiled)
        self._constants = {k: v for k, v in (compiled.params or {}).items() if v is not None}

    def __call__(self, db: Connection, values: Mapping[str, Any] = {}) -> sqlite3.Cursor:
        driver: Any = db.connection.dbapi_connection
        cursor: sqlite3.Cursor = driver.execute(self._sql, {**self._constants, **values})
        return cursor

    def row(self, db: Connection, values: Mapping[str, Any] = {}) -> Any:
        """Return the first row, or None."""
        return next(iter(self(db, values).fetchall()), None)

    def value(self, db: Connection, values: Mapping[str, Any] = {}) -> Any:
        return (self.row(db, values) or [None])[0]
