"""Runs every change of the queue, followed by a scheduling pass that starts whatever now fits."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.runner_pb2 import RunState
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Signal, shielded
from shiftboss_scheduler.change import agent_reviews, backoffs, saving
from shiftboss_scheduler.change.callers import guarded
from shiftboss_scheduler.change.event_log import log_steps
from shiftboss_scheduler.change.passes import Outlook, run_pass
from shiftboss_scheduler.change.transaction import Briefer, Transaction
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.fleet.state_cache import StateCache

T = TypeVar("T")
R = TypeVar("R")

# Timers stop while a laptop sleeps, so a wait for a wall-clock time is cut into steps this long.
LONGEST_NAP_SECONDS = 5.0


class _DryRun(Exception):
    """Raised to roll back a dry run's transaction. It carries the result."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer


class Dispatcher:
    """Runs the scheduler's transactions, and sends their orders after the commit.

    It keeps none of the queue in memory, so a restart or a missed event needs no special path.
    """

    def __init__(
        self,
        database: Database,
        fleet: Fleet,
        clock: Clock,
        policy: Policy,
        briefer: Briefer | None = None,
    ) -> None:
        self.database = database
        self.fleet = fleet
        self.clock = clock
        self.claims_changed = Signal()
        self.repo_jobs_changed = Signal()
        self.schedules_changed = Signal()
        self.pull_requests_changed = Signal()
        self.policy = policy
        self.ended_runs: Counter[RunState.ValueType] = Counter()
        self._briefer = briefer
        self._state_cache = StateCache()
        self._woken = Signal()
        self._changed_pull_requests: set[str] = set()
        self._look_again: datetime | None = None

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.database.read(lambda db: work(self._transaction(db)))

    async def change(self, work: Callable[[Transaction], T]) -> T:
        return await self.change_then(work, lambda _tx, result: result)

    async def change_without_pass(self, work: Callable[[Transaction], None]) -> None:
        """Make a change with no scheduling pass. It must free no capacity and move no deadline."""
        work = guarded(work)

        def transact(db: Connection) -> Transaction:
            tx = self._transaction(db)
            backoffs.end_if_clock_was_set_back(tx)
            work(tx)
            agent_reviews.settle(tx)
            return tx

        self._send(await self.database.write(transact))

    async def change_then(
        self,
        work: Callable[[Transaction], T],
        then: Callable[[Transaction, T], R],
        *,
        dry_run: bool = False,
    ) -> R:
        """Make a change, and the starts that it allows, in one commit. Return what `then` returns.

        `then` runs after the scheduling pass. A dry run does the same work, and rolls it back.
        """
        work = guarded(work)

        def transact(db: Connection) -> tuple[Transaction, Outlook, R]:
            tx = self._transaction(db)
            backoffs.end_if_clock_was_set_back(tx)
            result = work(tx)
            agent_reviews.settle(tx)
            outlook = run_pass(tx)
            if dry_run:
                raise _DryRun(then(tx, result))
            return tx, outlook, then(tx, result)

        async def commit_and_send() -> R:
            try:
                tx, outlook, answer = await self.database.write(transact)
            except _DryRun as dry_run_result:
                return cast(R, dry_run_result.answer)
            self._send(tx)
            self._apply_outlook(outlook)
            return answer

        # The write is committed even if the caller disconnects, so its orders must be sent too.
        return await shielded(commit_and_send())

    def wake(self) -> None:
        """Request a scheduling pass, as when the fleet has changed."""
        self._woken.fire()

    def take_changed_pull_requests(self) -> set[str]:
        """Return the ids of the tasks with pull requests that were saved since the last call."""
        ids, self._changed_pull_requests = self._changed_pull_requests, set()
        return ids

    async def run(self) -> None:
        woken = self._woken.next()
        await self.change(saving.rebook)  # The default bookings may have changed.
        while True:
            if woken.is_set() or self._seconds_to_wait() <= 0:
                woken = self._woken.next()
                await self.change(lambda _tx: None)
            else:
                await self.clock.wait(woken, self._seconds_to_wait())

    def _send(self, tx: Transaction) -> None:
        if tx.saved_machines:
            self.fleet.apply_records(tx.saved_machines)
        if tx.repo_jobs_changed:
            self.repo_jobs_changed.fire()
        for machine, orders in tx.orders:
            self.fleet.send(machine, orders)
        if tx.schedules_changed:
            self.schedules_changed.fire()
        if tx.claims_changed:
            self.claims_changed.fire()
        if tx.changed_pull_requests:
            self._changed_pull_requests |= tx.changed_pull_requests
            self.pull_requests_changed.fire()
        self.ended_runs.update(tx.ended_runs)
        log_steps(tx.steps)

    def _apply_outlook(self, outlook: Outlook) -> None:
        self.fleet.tell_waiting(outlook.tasks_waiting)
        before, self._look_again = self._look_again, outlook.look_again
        if outlook.look_again and (before is None or outlook.look_again < before):
            self.wake()

    def _seconds_to_wait(self) -> float:
        if self._look_again is None:
            return LONGEST_NAP_SECONDS
        return min((self._look_again - self.clock.now()).total_seconds(), LONGEST_NAP_SECONDS)

    def _transaction(self, db: Connection) -> Transaction:
        fleet, now = self.fleet, self.clock.now()
        return Transaction(
            db, now, fleet.machines, fleet.readings, self._state_cache, self.policy, self._briefer
        )
