"""Chooses the cheapest way to list every item that may match."""

from collections.abc import Iterator, Sequence

from shiftboss_chat.search.rarity import frequency, rarest_trigrams
from shiftboss_chat.search.scope import Scope
from shiftboss_chat.store.trigrams import Corpus

# Up to this many items in scope, scanning them is faster than querying the index.
SCANNED_ITEMS = 300
# Up to this many items in scope, it is worth finding their key range to bound the index query.
BOUNDED_ITEMS = 30_000
# For a two-character query this frequent, a scan reaches the cap on the total sooner than the
# index.
COMMON_PAIR = 1 / 1000
FIRST_FETCH = 1024
# FTS5 reads these two noncharacters as U+FFFD.
_AS_INDEXED = {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}


def waiting(scope: Scope) -> list[int]:
    """Return the items that the index does not have yet."""
    conditions = " AND ".join(["stamp IS NOT NULL", *scope.conditions])
    return scope.keys(f"SELECT item FROM index_entries WHERE {conditions}")


def indexed(
    scope: Scope, corpus: Corpus, texts: Sequence[str], sample: bytes
) -> Iterator[list[int]]:
    """Yield batches of candidate keys, which cover every indexed item containing all the texts.

    The first batches are small, since a common text needs only enough matches to pass the cap.
    """
    scan = f"SELECT item FROM {corpus.texts}"
    first, last = 0, 1 << 62
    if scope.narrowing:
        scan = f"SELECT key AS item FROM items WHERE {' AND '.join(scope.narrowing)}"
        most = SCANNED_ITEMS if scope.marks_conversations else BOUNDED_ITEMS
        count, *bounds = scope.row(
            f"SELECT count(*), min(item), max(item) FROM ({scan} LIMIT {most + 1})"
        )
        if count <= SCANNED_ITEMS:
            return _listed(scope, scan)
        if count <= most:
            first, last = bounds

    chosen = rarest_trigrams(sample, texts)
    pairs = [(frequency(sample, text), text) for text in texts if len(text) == 2]
    if pairs and min(pairs)[0] < min([COMMON_PAIR, *(frequency(sample, t) for t in chosen)]):
        starts = "term >= :pair AND term <= :pair || char(0x10FFFF)"
        query = f"SELECT doc AS item FROM {corpus.trigrams} WHERE {starts}"
        return _listed(scope, query, pair=min(pairs)[1].translate(_AS_INDEXED))
    if not chosen and (scope.narrowing or not scope.marks):
        return _listed(scope, scan)
    return _matched(scope, corpus, [[trigram] for trigram in chosen] + scope.marks, first, last)


def _listed(scope: Scope, query: str, **values: object) -> Iterator[list[int]]:
    offset, limit = 0, FIRST_FETCH
    while True:
        keys = scope.keys(f"{scope.limit(query)} LIMIT {limit} OFFSET {offset}", **values)
        yield keys
        if len(keys) < limit:
            return
        offset, limit = offset + limit, limit * 4


def _matched(
    scope: Scope, corpus: Corpus, groups: Sequence[Sequence[str]], first: int, last: int
) -> Iterator[list[int]]:
    """Yield the items between two keys that have a trigram of each group."""
    match = " AND ".join(f"({' OR '.join(map(_quoted, group))})" for group in groups)
    between = "rowid BETWEEN :first AND :last"
    query = scope.limit(f"SELECT rowid AS item FROM {corpus.search_index}(:match) WHERE {between}")
    limit = FIRST_FETCH
    while True:
        keys = scope.keys(f"{query} LIMIT {limit}", match=match, first=first, last=last)
        yield keys
        if len(keys) < limit:
            return
        first, limit = max(keys) + 1, limit * 2


def _quoted(trigram: str) -> str:
    return '"' + trigram.replace('"', '""') + '"'
