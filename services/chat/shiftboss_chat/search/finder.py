"""Answers a search: counts up to the cap, then finds the newest matches after the page token."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest, SearchItemsResponse
from shiftboss_chat.search import candidates
from shiftboss_chat.search.counting import MAX_TOTAL, MatchCounter
from shiftboss_chat.search.deadline import Deadline, OutOfTime
from shiftboss_chat.search.hits import hits_for
from shiftboss_chat.search.order import BySeq, ByTime, Order
from shiftboss_chat.search.queries import query_of
from shiftboss_chat.search.rarity import Samples
from shiftboss_chat.search.scope import Scope
from shiftboss_chat.store import trigrams
from shiftboss_chat.store.commands import folded_commands_of
from shiftboss_chat.store.pages import fill_page
from shiftboss_chat.store.rows import micros
from shiftboss_common.rpc.requests import page_size, read_page_token, write_page_token

# A common text is first looked for among the newest items: by scanning each of SCANNED_WINDOWS that
# may hold enough matches, then among the candidates within NARROWED_WINDOW. All the candidates are
# sorted only if those do not fill the page.
SCANNED_WINDOWS = (256, 1024)
NARROWED_WINDOW = 16_384
READ_ITEMS = 128
_DEFAULT_PAGE_HITS = 50
_MAX_PAGE_HITS = 200


def search(
    db: Connection, request: SearchItemsRequest, samples: Samples, deadline: Deadline
) -> SearchItemsResponse:
    """Return one page. The deadline applies only to regular expressions."""
    query = query_of(request, deadline)
    size = page_size(request.page_size, default=_DEFAULT_PAGE_HITS, most=_MAX_PAGE_HITS)
    scope = Scope(db, request)
    ordering = ByTime if scope.within is None else BySeq
    token_scope = _without_paging(request)
    order = ordering(scope, read_page_token(request.page_token, ordering.POSITION, token_scope))
    corpus = trigrams.COMMANDS if request.commands_only else trigrams.TEXTS
    counter = query.counter(scope.sql, corpus)

    def lists() -> Iterator[list[int]]:
        waiting = candidates.waiting(scope)
        if request.commands_only:  # Only the indexer copies commands out of their items.
            counter.take(folded_commands_of(db, waiting))
        yield waiting
        yield from query.candidates(scope, corpus, samples.of(scope.sql, corpus.texts))

    try:
        keys, stopped_early = _find(lists(), counter, order, size + 1), False
    except OutOfTime:
        keys, stopped_early = _first(list(counter.counts), counter, order, size + 1), True
    hits = fill_page(hits_for(scope.sql, query, request.commands_only, keys[:size], counter.counts))
    response = SearchItemsResponse(
        hits=hits,
        total=min(counter.total, MAX_TOTAL),
        capped=counter.total > MAX_TOTAL,
        stopped_early=stopped_early,
    )
    if len(hits) < len(keys):
        last = hits[-1]
        across = (micros(last.create_time), last.item_id, keys[len(hits) - 1])
        position = across if scope.within is None else (last.seq,)
        response.next_page_token = write_page_token(position, token_scope)
    return response


def _find(
    lists: Iterator[list[int]], counter: MatchCounter, order: Order, wanted: int
) -> list[int]:
    """Count the candidates' matches until they pass the cap, and return the first few in order."""
    listed: list[int] = []
    for keys in lists:
        listed += keys
        if _count_past_cap(keys, counter):
            break
    else:
        return _first(list(counter.counts), counter, order, wanted)

    matching = counter.counts
    share = len(matching) / (max(matching) - min(matching) + 1)
    for window in (size for size in SCANNED_WINDOWS if 2 * share * size >= wanted):
        if len(found := _first(order.newest(window), counter, order, wanted)) == wanted:
            return found
    every = set(listed).union(*lists)
    recent = every.intersection(order.newest(NARROWED_WINDOW))
    if len(found := _first(sorted(recent), counter, order, wanted)) == wanted:
        return found
    return _first(sorted(every), counter, order, wanted)


def _count_past_cap(keys: Sequence[int], counter: MatchCounter) -> bool:
    for start in range(0, len(keys), READ_ITEMS):
        counter.read(keys[start : start + READ_ITEMS])
        if counter.total > MAX_TOTAL:
            return True
    return False


def _first(keys: Sequence[int], counter: MatchCounter, order: Order, wanted: int) -> list[int]:
    found: list[int] = []
    for run in order.runs(keys) if keys else ():
        for start in range(0, len(run), READ_ITEMS):
            some = run[start : start + READ_ITEMS]
            counter.read(some)
            found += (key for key in some if key in counter.counts)
            if len(found) >= wanted:
                return found[:wanted]
    return found


def _without_paging(request: SearchItemsRequest) -> bytes:
    rest = SearchItemsRequest()
    rest.CopyFrom(request)
    rest.ClearField("page_size")
    rest.ClearField("page_token")
    return rest.SerializeToString(deterministic=True)
