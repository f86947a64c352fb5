"""Counts a pattern's matches in candidates, for as long as the search may go on."""

import itertools
import sqlite3
from collections.abc import Iterable, Sequence

from shiftboss_chat.search.counting import MAX_TOTAL, MatchCounter
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.patterns.compiling import Pattern


class PatternCounter(MatchCounter):
    def __init__(
        self, sql: sqlite3.Connection, table: str, patterns: Sequence[Pattern], deadline: Deadline
    ) -> None:
        super().__init__(sql, table)
        self._pattern, *self._others = patterns
        self._check_in = deadline.check

    def _matches(self, texts: Iterable[tuple[int, bytes]]) -> Iterable[tuple[int, int]]:
        for key, text in texts:
            spans = self._pattern.spans(text, self._check_in)
            found = len(list(itertools.islice(spans, MAX_TOTAL + 1)))
            if found and all(any(other.spans(text, self._check_in)) for other in self._others):
                yield key, found
