"""Lists a task's turns, and rewinds it for a caller who waits for the result."""

from functools import partial

from shiftboss.scheduler.v1.review_pb2 import (
    ListTurnsRequest,
    ListTurnsResponse,
    RewindTaskRequest,
    RewindTaskResponse,
)
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import Pace
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change import rewind_requests
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import rewinds
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.store import tasks, turns
from shiftboss_scheduler.validate.request_keys import scoped_request_id


def page_of_turns(tx: Transaction, request: ListTurnsRequest) -> ListTurnsResponse:
    task, size = tasks.get(tx.db, request.task), requests.page_size(request.page_size)
    [past] = requests.read_page_token(request.page_token, [int], (task.id,)) or [0]
    log = turns.of_task(tx.db, task.id)[: -1 if task.rewind.pending else None]
    undone, rest = rewinds.undone(log), [one.turn for one in log if one.turn.number > past]
    page = ListTurnsResponse(turns=rest[:size])
    for turn in page.turns:
        turn.undone = turn.number in undone
    if rest[size:]:
        page.next_page_token = requests.write_page_token([page.turns[-1].number], (task.id,))
    return page


async def rewind(dispatcher: Dispatcher, request: RewindTaskRequest) -> RewindTaskResponse:
    key = scoped_request_id(request.request_id, f"rewind {request.id}")

    def number_of_first_try(tx: Transaction) -> int:
        known = [] if request.validate_only else tasks.ids_for_request(tx.db, key)
        return int(known[0]) if known else 0

    if number := await dispatcher.read(number_of_first_try):
        return await _result(dispatcher, request.id, number)
    op = await dispatcher.read(partial(rewind_requests.preview_op, request=request))
    result = await send_now(dispatcher, op)
    if result.problem:
        raise FailedPrecondition(result.problem, reason=result.problem_reason or "GIT_FAILED")
    if request.validate_only:
        return await dispatcher.read(
            lambda tx: rewind_requests.describe(tx, request, op, result.rewind)
        )

    def start(tx: Transaction) -> int:
        if not (number := number_of_first_try(tx)):
            number = rewind_requests.start(tx, request, op, result.rewind)
            if key:  # The key names the task, so the row's number can be the turn's.
                tasks.remember_request(tx.db, key, [str(number)])
        return number

    return await _result(dispatcher, request.id, await dispatcher.change(start))


async def _result(dispatcher: Dispatcher, id: str, number: int) -> RewindTaskResponse:
    """Wait for the rewind with this number among the turns, and raise if it has failed."""

    def once_over(tx: Transaction) -> RewindTaskResponse | None:
        task = tasks.get(tx.db, id)
        if task.rewind.pending:
            return None
        log = turns.of_task(tx.db, id)[:number]
        if len(log) < number or not log[-1].turn.rewound_to:
            problem = task.rewind.problem or "That rewind failed; ask for a new one."
            raise FailedPrecondition(problem, reason=task.rewind.problem_code or "GIT_FAILED")
        return rewind_requests.response_for(log, task)

    pace = Pace()
    while True:
        changed = dispatcher.database.changed.next()
        if response := await dispatcher.read(once_over):
            return response
        await changed.wait()
        await pace.keep()
