"""What a caller can ask of the merge queue."""

import asyncio
from collections.abc import Sequence
from functools import partial

from shiftboss.scheduler.v1 import merge_pb2, task_pb2
from shiftboss.scheduler.v1.merge_pb2 import MergeOptions
from shiftboss.scheduler.v1.review_pb2 import (
    BatchMergeTasksRequest,
    ListMergesRequest,
    ListMergesResponse,
    MergeOutcome,
    MergeTaskRequest,
    RevertTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import in_merge_queue
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import Pace, shielded
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.merges import intake
from shiftboss_scheduler.merges.intake import Candidate
from shiftboss_scheduler.store import merges, tasks

_PREVIEWS_AT_ONCE = 4
_MAX_PAGE_BYTES = 2 << 20


class Merges:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def enqueue(self, request: BatchMergeTasksRequest) -> list[MergeOutcome]:
        self._check_not_restored()
        # A caller that hangs up cancels nothing.
        return await shielded(self._preview_and_admit(request))

    async def merge(self, request: MergeTaskRequest) -> Task:
        commits = {**request.predecessor_commits, request.id: request.commit}
        batch = BatchMergeTasksRequest(ids=[request.id], commits=commits, options=request.options)
        outcomes = await self.enqueue(batch)
        if outcomes[-1].problem:
            raise FailedPrecondition(outcomes[-1].problem, reason=outcomes[-1].problem_code)
        queued = [outcome.task.id for outcome in outcomes if outcome.queued]
        return await self._result(request.id, () if request.no_wait else queued)

    async def revert(self, request: RevertTaskRequest) -> Task:
        def enqueue(tx: Transaction) -> bool:
            intake.enqueue_revert(tx, request.id, MergeOptions(no_check=request.no_check))
            return in_merge_queue(tasks.get(tx.db, request.id))

        self._check_not_restored()
        waits = await self._dispatcher.change(enqueue) and not request.no_wait
        return await self._result(request.id, [request.id] if waits else ())

    def _check_not_restored(self) -> None:
        if self._dispatcher.policy.restored:
            raise FailedPrecondition(
                "The home was restored from a backup, and merges nothing until"
                " `shiftboss resume --all` releases it.",
                reason="RESTORED",
            )

    async def _preview_and_admit(self, request: BatchMergeTasksRequest) -> list[MergeOutcome]:
        async def preview(candidate: Candidate) -> None:
            if candidate.op:
                async with slots:
                    candidate.preview = await send_now(self._dispatcher, candidate.op)

        found = await self._dispatcher.read(partial(intake.candidates, request=request))
        slots = asyncio.Semaphore(_PREVIEWS_AT_ONCE)
        for result in await asyncio.gather(*map(preview, found), return_exceptions=True):
            if result is not None:
                raise result
        return await self._dispatcher.change(partial(intake.admit, found=found, request=request))

    async def _result(self, id: str, awaited: Sequence[str]) -> Task:
        """Wait until some tasks have left the queue, and raise if any was refused."""

        def task_once_all_have_left(tx: Transaction) -> Task | None:
            for task in (tasks.get(tx.db, other) for other in awaited):
                if in_merge_queue(task):
                    return None
                if task.merge.state == merge_pb2.MERGE_STATE_REFUSED:
                    raise FailedPrecondition(task.merge.reason, reason=task.merge.refusal_code)
            return described(tx, id)

        dispatcher, pace = self._dispatcher, Pace()
        while True:
            changed = dispatcher.database.changed.next()
            if task := await dispatcher.read(task_once_all_have_left):
                return task
            await changed.wait()
            await pace.keep()


def page_of_merges(tx: Transaction, request: ListMergesRequest) -> ListMergesResponse:
    size, scope = requests.page_size(request.page_size), (request.project, request.ended)
    [past] = requests.read_page_token(request.page_token, [int], scope) or [None]
    page, room, waits = ListMergesResponse(), _MAX_PAGE_BYTES, dict[str, str]()
    for number, id in merges.page(
        tx.db, request.project, ended=request.ended, past=past, size=size + 1
    ):
        if past is not None and (len(page.tasks) == size or room < 0):
            page.next_page_token = requests.write_page_token([past], scope)
            break
        task, past = tasks.get(tx.db, id), number
        if task.merge.state == merge_pb2.MERGE_STATE_CHECKING:
            if (check := task.merge.check_task) not in waits:
                waits[check] = _check_wait(tx, check)
            task.merge.reason = waits[check]
        elif in_merge_queue(task) and not _is_reachable(tx, task):
            task.merge.reason = f"It waits for the runner of {tx.home_of(task)} to connect."
        page.tasks.append(task)
        room -= task.ByteSize()
    return page


def _check_wait(tx: Transaction, id: str) -> str:
    check = described(tx, id) if tasks.exists(tx.db, id) else Task()
    waits = check.wait_reason and check.state != task_pb2.TASK_STATE_RUNNING
    return f"Its check, task {id}, waits: {check.wait_reason}." if waits else ""


def _is_reachable(tx: Transaction, task: Task) -> bool:
    home = tx.machines.get(tx.home_of(task))
    return bool(home and home.connection)
