"""Chooses the cheapest way to list every item that may match."""

from collections.abc import Iterator, Sequence

from shiftboss_chat.search.rarity import frequency, rarest_trigrams
from shiftboss_chat.search.requirements import quoted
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
_ALL_KEYS = (0, 1 << 62)
# FTS5 reads these two noncharacters as U+FFFD.
_AS_INDEXED = {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}


def waiting(scope: Scope) -> list[int]:
    """Return the items that the index does not have yet."""
    conditions = " AND ".join(["stamp IS NOT NULL", *scope.conditions])
    return scope.keys(f"SELECT item FROM index_entries WHERE {conditions}")


def for_texts(
    scope: Scope, corpus: Corpus, texts: Sequence[str], sample: bytes
) -> Iterator[list[int]]:
    """Yield batches of candidate keys, which cover every indexed item containing all the texts.

    The first batches are small, since a common text needs only enough matches to pass the cap.
    """
    scan, bounds = _extent(scope, corpus)
    if bounds is None:
        return _listed(scope, scan)
    chosen = rarest_trigrams(sample, texts)
    pairs = [(frequency(sample, text), text) for text in texts if len(text) == 2]
    if pairs and min(pairs)[0] < min([COMMON_PAIR, *(frequency(sample, t) for t in chosen)]):
        starts = "term >= :pair AND term <= :pair || char(0x10FFFF)"
        query = f"SELECT doc AS item FROM {corpus.trigrams} WHERE {starts}"
        return _listed(scope, query, pair=min(pairs)[1].translate(_AS_INDEXED))
    if not chosen and (scope.narrowing or not scope.marks):
        return _listed(scope, scan)
    return _matched(scope, corpus, " AND ".join(map(quoted, chosen)), *bounds)


def for_query(scope: Scope, corpus: Corpus, query: str) -> Iterator[list[int]]:
    """Like `for_texts`, for a query of the index. An empty one covers all the items."""
    scan, bounds = _extent(scope, corpus)
    if query and bounds:
        return _matched(scope, corpus, query, *bounds)
    # The last to be stored come first, since a scan may run out of time.
    return _listed(scope, f"SELECT item FROM ({scan} ORDER BY item DESC LIMIT -1)")


def _extent(scope: Scope, corpus: Corpus) -> tuple[str, Sequence[int] | None]:
    """Return a query that lists the scope, and its range of keys unless a scan is quicker."""
    if not scope.narrowing:
        return f"SELECT item FROM {corpus.texts}", _ALL_KEYS
    scan = f"SELECT key AS item FROM items WHERE {' AND '.join(scope.narrowing)}"
    most = SCANNED_ITEMS if scope.marks_conversations else BOUNDED_ITEMS
    count, *bounds = scope.row(
        f"SELECT count(*), min(item), max(item) FROM ({scan} LIMIT {most + 1})"
    )
    if count <= SCANNED_ITEMS:
        return scan, None
    return scan, bounds if count <= most else _ALL_KEYS


def _listed(scope: Scope, query: str, **values: object) -> Iterator[list[int]]:
    offset, limit = 0, FIRST_FETCH
    while True:
        keys = scope.keys(f"{scope.limit(query)} LIMIT {limit} OFFSET {offset}", **values)
        yield keys
        if len(keys) < limit:
            return
        offset, limit = offset + limit, limit * 4


def _matched(
    scope: Scope, corpus: Corpus, trigrams: str, first: int, last: int
) -> Iterator[list[int]]:
    """Yield the items between two keys that match a query of the index, and the scope's marks."""
    marks = (f"({' OR '.join(map(quoted, group))})" for group in scope.marks)
    match = " AND ".join(filter(None, (trigrams, *marks)))
    between = "rowid BETWEEN :first AND :last"
    query = scope.limit(f"SELECT rowid AS item FROM {corpus.search_index}(:match) WHERE {between}")
    limit = FIRST_FETCH
    while True:
        keys = scope.keys(f"{query} LIMIT {limit}", match=match, first=first, last=last)
        yield keys
        if len(keys) < limit:
            return
        first, limit = max(keys) + 1, limit * 2
