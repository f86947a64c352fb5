"""Counts the matches in candidates' case-folded texts."""

import abc
import json
import sqlite3
from collections.abc import Iterable, Sequence

from stringzilla import contains, count  # type: ignore[import-not-found]

MAX_TOTAL = 5000


class MatchCounter(abc.ABC):
    """One search's counts, so that no text is read twice."""

    def __init__(self, sql: sqlite3.Connection, table: str) -> None:
        self.counts: dict[int, int] = {}  # The number of matches in each matching item.
        self.total = 0
        self._seen: set[int] = set()
        self._sql = sql
        self._query = f"SELECT item, text FROM json_each(?) CROSS JOIN {table} ON item = value"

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
        for key, found in self._matches(texts):
            self.counts[key] = found
            self.total += found

    @abc.abstractmethod
    def _matches(self, texts: Iterable[tuple[int, bytes]]) -> Iterable[tuple[int, int]]:
        """Yield the key of each text that matches, and how often it does."""


class LiteralCounter(MatchCounter):
    def __init__(self, sql: sqlite3.Connection, table: str, texts: Sequence[str]) -> None:
        super().__init__(sql, table)
        self._needle, *self._others = (text.encode() for text in texts)

    def _matches(self, texts: Iterable[tuple[int, bytes]]) -> Iterable[tuple[int, int]]:
        needle, others = self._needle, self._others
        for key, text in texts:
            found = count(text, needle)
            if found and (not others or all(contains(text, other) for other in others)):
                yield key, found
