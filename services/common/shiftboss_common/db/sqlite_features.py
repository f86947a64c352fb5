"""Checks that Python's SQLite has every feature that the services need."""

import contextlib
import sqlite3

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import listing

OLDEST_VERSION = (3, 35)  # The first with RETURNING.
WAY_OUT = (
    "install Shiftboss with another Python, as `uv tool install --force --managed-python .` does"
)
# A build can leave these out, whatever its version.
_OPTIONAL_FEATURES = {
    "FTS5": "CREATE VIRTUAL TABLE probe USING fts5(text, tokenize='trigram')",
    "the JSON functions": "SELECT value FROM json_each('[]')",
}


def problem() -> str:
    """Return why this SQLite is unsuitable, or "" if it is suitable."""
    named = f"Python's SQLite, version {sqlite3.sqlite_version},"
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        return f"{named} is older than {'.'.join(map(str, OLDEST_VERSION))}"
    lacking = [name for name, statement in _OPTIONAL_FEATURES.items() if not _runs(statement)]
    return f"{named} was built without {listing(lacking)}" if lacking else ""


def require() -> None:
    if why := problem():
        raise FailedPrecondition(f"{why}; {WAY_OUT}.")


def _runs(statement: str) -> bool:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute(statement)
        except sqlite3.DatabaseError:
            return False
    return True
