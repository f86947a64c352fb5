"""A search for regular expressions."""

import sqlite3
from collections.abc import Iterator, Sequence

from shiftboss_chat.search import candidates
from shiftboss_chat.search.counting import MatchCounter
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.patterns.compiling import Pattern
from shiftboss_chat.search.patterns.counting import PatternCounter
from shiftboss_chat.search.requirements import AllOf, index_query
from shiftboss_chat.search.scope import Scope
from shiftboss_chat.store.trigrams import Corpus


class PatternQuery:
    def __init__(self, written: Sequence[str], deadline: Deadline) -> None:
        self._patterns = [*map(Pattern, written)]
        self._deadline = deadline

    def counter(self, sql: sqlite3.Connection, corpus: Corpus) -> MatchCounter:
        return PatternCounter(sql, corpus.texts, self._patterns, self._deadline)

    def candidates(self, scope: Scope, corpus: Corpus, sample: bytes) -> Iterator[list[int]]:
        requirement = AllOf(tuple(pattern.requirement for pattern in self._patterns))
        return candidates.for_query(scope, corpus, index_query(requirement, sample))

    def first_match(self, text: str) -> tuple[int, int]:
        return self._patterns[0].first_match(text)
