"""Sends repository operations to the runners: the queued ones, and those that a caller awaits."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial
from itertools import groupby

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss_common.errors import Unavailable
from shiftboss_common.loops import in_background
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import LONGEST_NAP_SECONDS, Dispatcher
from shiftboss_scheduler.store import repo_jobs
from shiftboss_scheduler.store.repo_jobs import ANY_MACHINE, Job

_JOBS_PER_TRANSACTION = 1000
_SENDING_SECONDS = 40


class RepoJobRunner:
    """Runs the due jobs. Only the attempts in progress are in memory; a restart repeats them."""

    def __init__(self, dispatcher: Dispatcher, handlers: Mapping[int, Handler]) -> None:
        """`handlers` has the handler of each kind of job."""
        self._dispatcher = dispatcher
        self._handlers = handlers
        self._in_progress: set[Job] = set()
        self._slots: dict[tuple[str, Handler], asyncio.Semaphore] = {}

    async def run(self) -> None:
        dispatcher, self._in_progress = self._dispatcher, set()
        async with in_background(self._wake_for_machines), asyncio.TaskGroup() as group:
            while True:
                woken, busy = dispatcher.repo_jobs_changed.next(), set(self._in_progress)
                due, next_time = await dispatcher.read(partial(_outlook, busy=busy))
                if due:
                    for attempt in await dispatcher.change(partial(self._begin, busy=busy)):
                        self._in_progress.update(attempt.jobs)
                        group.create_task(self._run_attempt(attempt))
                await dispatcher.clock.wait(woken, self._seconds_until(next_time))

    def _seconds_until(self, time: datetime | None) -> float | None:
        if time is None:
            return None
        return min((time - self._dispatcher.clock.now()).total_seconds(), LONGEST_NAP_SECONDS)

    def _begin(self, tx: Transaction, busy: Collection[Job]) -> list[Attempt]:
        by_kind = groupby(sorted(_due(tx, busy), key=lambda job: job.kind), lambda job: job.kind)
        return [one for kind, jobs in by_kind for one in self._handlers[kind].begin(tx, list(jobs))]

    async def _run_attempt(self, attempt: Attempt) -> None:
        handler, machine = self._handlers[attempt.jobs[0].kind], attempt.op.machine
        slots = self._slots.setdefault((machine, handler), asyncio.Semaphore(handler.at_once))
        if handler.report_wait and not self._dispatcher.fleet.connection_to(machine):
            report_wait = handler.report_wait
            await self._dispatcher.change(lambda tx: report_wait(tx, attempt))
        async with slots:
            result = await self._result_of(attempt.op)
        if result is not None:
            await self._dispatcher.change(lambda tx: handler.finish(tx, attempt, result))
        self._in_progress.difference_update(attempt.jobs)
        self._dispatcher.repo_jobs_changed.fire()

    async def _result_of(self, op: RepoOp) -> RepoOpResult | None:
        """Return the operation's result, or None if its jobs must begin again."""
        fleet = self._dispatcher.fleet
        if connection := fleet.connection_to(op.machine):
            return await connection.run_operation(op)
        # The operation may be out of date by the time that its machine is back, so it is not sent.
        while op.machine in fleet.machines and not fleet.connection_to(op.machine):
            await fleet.changed.next().wait()
        if op.machine in fleet.machines:
            return None
        return RepoOpResult(problem=f"{op.machine} is not among the machines.")

    async def _wake_for_machines(self) -> None:
        while True:
            await self._dispatcher.fleet.changed.next().wait()
            self._dispatcher.repo_jobs_changed.fire()


async def send_now(dispatcher: Dispatcher, op: RepoOp) -> RepoOpResult:
    """Send an operation for a caller who waits for it, and who decides whether to repeat it."""
    connection = dispatcher.fleet.connection_to(op.machine)
    if result := connection and await connection.run_operation(op):
        return result
    if connection:
        raise Unavailable(
            f"The runner of {op.machine} went away before it answered, and may have done"
            " this already; it is safe to try again once `shiftboss machines` shows it.",
            reason="RUNNER_LOST",
        )
    raise Unavailable(
        f"The runner of {op.machine}, which has the repository, is not connected;"
        " start it there with `shiftboss up -d`.",
        reason="NO_RUNNER",
    )


async def wait_until_sent(dispatcher: Dispatcher, ids: list[str]) -> None:
    """Wait a while for new tasks' code to reach the server, so the submitter can go offline."""
    clock = dispatcher.clock
    deadline = clock.awake_seconds() + _SENDING_SECONDS
    while (left := deadline - clock.awake_seconds()) > 0:
        changed = dispatcher.repo_jobs_changed.next()
        senders = await dispatcher.database.read(lambda db: repo_jobs.senders(db, ids[0], ids[-1]))
        if dispatcher.policy.restored or not any(map(dispatcher.fleet.connection_to, senders)):
            return
        await clock.wait(changed, left)


def _outlook(tx: Transaction, busy: Collection[Job]) -> tuple[bool, datetime | None]:
    """Return whether a job can begin now, and when the next postponed one is due."""
    return bool(_due(tx, busy)), repo_jobs.next_due_time(tx.db, tx.now)


def _due(tx: Transaction, busy: Collection[Job]) -> list[Job]:
    """Return the due jobs that are not in progress, and whose machine is not known to be away."""
    return [
        job
        for name in repo_jobs.machines_with_due(tx.db, tx.now)
        if name == ANY_MACHINE or (name in tx.machines and tx.machines[name].connection)
        for job in repo_jobs.due(tx.db, name, tx.now, _JOBS_PER_TRANSACTION + len(busy))
        if job not in busy
    ]
