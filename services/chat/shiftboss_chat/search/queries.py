"""What a search looks for: literal texts or regular expressions, behind one interface."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Protocol

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss_chat.search import candidates
from shiftboss_chat.search.counting import LiteralCounter, MatchCounter
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.scope import Scope
from shiftboss_chat.store.matching import check_query, first_match
from shiftboss_chat.store.trigrams import Corpus
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import fold

MAX_AND_QUERIES = 10


class Query(Protocol):
    def counter(self, sql: sqlite3.Connection, corpus: Corpus) -> MatchCounter: ...

    def candidates(self, scope: Scope, corpus: Corpus, sample: bytes) -> Iterator[list[int]]:
        """Yield batches of keys, which cover every indexed item that matches."""

    def first_match(self, text: str) -> tuple[int, int]:
        """Return where the first match begins and ends, in a text that has one."""


class LiteralQuery:
    def __init__(self, written: Sequence[str]) -> None:
        self._texts = [*map(fold, written)]

    def counter(self, sql: sqlite3.Connection, corpus: Corpus) -> MatchCounter:
        return LiteralCounter(sql, corpus.texts, self._texts)

    def candidates(self, scope: Scope, corpus: Corpus, sample: bytes) -> Iterator[list[int]]:
        if any("\0" in text for text in self._texts):
            return iter(())  # No stored text has a NUL, and FTS5 stops at one.
        return candidates.for_texts(scope, corpus, self._texts, sample)

    def first_match(self, text: str) -> tuple[int, int]:
        return first_match(text, self._texts[0])


def query_of(request: SearchItemsRequest, deadline: Deadline) -> Query:
    if len(request.and_queries) > MAX_AND_QUERIES:
        raise InvalidArgument(
            f"A search takes at most {MAX_AND_QUERIES} further texts; leave some out."
        )
    written = [request.query, *request.and_queries]
    for text in written:
        check_query(text)
    if not request.regex:
        return LiteralQuery(written)
    from shiftboss_chat.search.patterns.query import PatternQuery  # It loads RE2.

    return PatternQuery(written, deadline)
