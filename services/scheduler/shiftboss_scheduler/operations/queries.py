"""Reading tasks, their pauses, their messages and their events."""

import functools
import heapq
import itertools
from collections.abc import AsyncIterator, Iterator

from shiftboss.scheduler.v1.scheduler_pb2 import (
    ListMessagesRequest,
    ListMessagesResponse,
    ListPausesRequest,
    ListPausesResponse,
    ListTasksRequest,
    ListTasksResponse,
    WatchTasksRequest,
    WatchTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_QUEUED, Task
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.contracts.task_states import INTERVENTION_WAITS
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.loops import Pace
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change.passes import described, explained
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.rank import Rank, rank
from shiftboss_scheduler.store import events, lanes, messages, pauses, tasks, workspaces
from shiftboss_scheduler.validate import secret_values

_MAX_PAGE_BYTES = 2 << 20
_MAX_LISTED_IDS = 1000
_MAX_WATCHED_IDS = 1000


def whole_task(tx: Transaction, id: str) -> Task:
    task = described(tx, id)
    if task.prompt_truncated:
        whole = tasks.with_inputs(tx.db, task)
        task.prompt = masker_of(whole).mask(whole.prompt)
        task.prompt_truncated = False
    return task


def page_of_tasks(tx: Transaction, request: ListTasksRequest) -> ListTasksResponse:
    size = requests.page_size(request.page_size)
    shown = (request.show_archived, request.show_orchestrators)
    filters = (request.workspace, request.project, request.agent, *shown, request.needs_person)
    titles = (request.title, request.title_contains)
    if request.by_rank and any(titles):
        raise InvalidArgument("by_rank does not go with a title; leave one of them out.")
    if request.by_rank and request.needs_person:
        raise InvalidArgument("by_rank does not go with needs_person; leave one of them out.")
    if request.skip < 0 or (request.skip and not request.by_rank):
        raise InvalidArgument("skip must be 0 or more, and goes only with by_rank.")
    if len(request.ids) > _MAX_LISTED_IDS or (request.by_rank and request.ids):
        raise InvalidArgument(f"Give at most {_MAX_LISTED_IDS:,} ids, and none with by_rank.")
    scope = (sorted(set(request.states)), request.newest_first, filters, titles, *request.ids)
    [past] = requests.read_page_token(request.page_token, [int], scope) or [None]
    if request.by_rank:
        request.states[:] = [TASK_STATE_QUEUED]
        end = request.skip + size
        ids = itertools.islice(_by_rank(tx, request, end), request.skip, end)
        found = [tasks.get_stored(tx.db, str(id)) for id in ids]
    else:
        found = tasks.page(tx.db, request, past=past, size=size + 1)
    if request.workspace and not found:
        # A mistyped name must give an error, not an empty list.
        workspaces.get_workspace(tx.db, request.workspace)
    page = ListTasksResponse(
        revision=events.newest_revision(tx.db), total_size=tasks.count(tx.db, request)
    )
    room = _MAX_PAGE_BYTES
    for task in explained(tx, found):
        if len(page.tasks) == size or room < 0:
            if not request.by_rank:
                page.next_page_token = requests.write_page_token([int(page.tasks[-1].id)], scope)
            break
        page.tasks.append(task)
        room -= task.ByteSize()
    return page


def _by_rank(tx: Transaction, filters: ListTasksRequest, size: int) -> Iterator[int]:
    def ranks(lane: lanes.StoredLane) -> Iterator[tuple[bool, Rank, int]]:
        stalled = lane.wait_codes.issubset(INTERVENTION_WAITS)
        return ((stalled, rank(lane.shape, waiter, tx.now), waiter.task_id) for waiter in lane)

    wanted = [
        lane
        for lane in lanes.all_lanes(tx.db)
        if filters.workspace in ("", lane.shape.workspace)
        and filters.project in ("", lane.shape.project)
        and (filters.show_orchestrators or not lane.shape.orchestrator)
    ]
    for *_, id in heapq.merge(*map(ranks, wanted)):
        if not filters.agent or filters.agent == tasks.get(tx.db, id).agent:
            yield id
    yield from tasks.held(tx.db, filters, size)


def page_of_pauses(tx: Transaction, request: ListPausesRequest) -> ListPausesResponse:
    size, id = requests.page_size(request.page_size), tasks.get(tx.db, request.task).id
    [past] = requests.read_page_token(request.page_token, [int], id) or [0]
    found = pauses.page(tx.db, id, past=past, size=size + 1)
    more = requests.write_page_token([int(found[size - 1].id)], id) if found[size:] else ""
    return ListPausesResponse(pauses=found[:size], next_page_token=more)


def page_of_messages(tx: Transaction, request: ListMessagesRequest) -> ListMessagesResponse:
    size, task = requests.page_size(request.page_size), tasks.get(tx.db, request.task)
    id, masker = task.id, secret_values.masker_for(tx.db, task)
    past = requests.read_page_token(request.page_token, [int, int], id) or [0, 0]
    places = ([int(not entry.now), entry.id] for entry in messages.queue_of(tx.db, id))
    page = ListMessagesResponse()
    for place in (place for place in places if place > past):
        if len(page.messages) == size or page.ByteSize() > _MAX_PAGE_BYTES:
            page.next_page_token = requests.write_page_token(past, id)
            break
        message = messages.get(tx.db, place[1])
        message.text = masker.mask(message.text)
        page.messages.append(message)
        past = place
    return page


async def watch(
    database: Database, request: WatchTasksRequest
) -> AsyncIterator[WatchTasksResponse]:
    """Yield batches of events. Each is read on demand, so a slow watcher holds no memory."""
    if len(request.ids) > _MAX_WATCHED_IDS:
        raise InvalidArgument(f"A watch takes at most {_MAX_WATCHED_IDS:,} ids; leave them out.")
    reader = events.Reader([tasks.number_of(id) for id in request.ids], set(request.kinds))
    after = request.after_revision if request.HasField("after_revision") else None
    first, pace = True, Pace()
    while True:
        changed = database.changed.next()
        batch, more = await database.read(functools.partial(reader.batch, after=after))
        if batch.events or first:
            yield batch
        after, first = batch.revision, False
        if not more:
            await changed.wait()
            await pace.keep()
