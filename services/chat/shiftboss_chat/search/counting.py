"""Counts the matches in candidates' case-folded texts."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from stringzilla import contains, count  # type: ignore[import-not-found]


class MatchCounter:
    """One search's counts, so that no text is read twice."""

    def __init__(self, sql: sqlite3.Connection, table: str, texts: Sequence[str]) -> None:
        self.counts: dict[int, int] = {}  # The number of matches in each matching item.
        self.total = 0
        self._seen: set[int] = set()
        self._sql = sql
        self._query = f"SELECT item, text FROM json_each(?) CROSS JOIN {table} ON item = value"
        self._needle, *self._others = (text.encode() for text in texts)

    def read(self, keys: Iterable[int]) -> None:
        """Count the matches in the given items, skipping those already counted."""
        if new := set(keys) - self._seen:
            self._seen |= new
            self._count(self._sql.execute(self._query, (json.dumps(sorted(new)),)))

    def take(self, texts: dict[int, str]) -> None:
        """Count the matches in texts that the table may not have yet."""
        self._seen.update(texts)
        self._count((key, text.encode()) for key, text in texts.items())

    def _count(self, texts: Iterable[tuple[int, bytes]]) -> None:
        needle, others = self._needle, self._others
        for key, text in texts:
            found = count(text, needle)
            if found and (not others or all(contains(text, other) for other in others)):
                self.counts[key] = found
                self.total += found
