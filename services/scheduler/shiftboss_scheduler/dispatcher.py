"""Runs every change of the queue, and after each one a pass that starts whatever now fits."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.runner_pb2 import RunState
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Signal, to_its_end
from shiftboss_scheduler.change import backoffs, saving
from shiftboss_scheduler.change.callers import restrained
from shiftboss_scheduler.change.event_log import log_steps
from shiftboss_scheduler.change.passes import Outlook, run_pass
from shiftboss_scheduler.change.transaction import Briefer, Transaction
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.fleet.state_cache import StateCache

T = TypeVar("T")
R = TypeVar("R")

# Timers stand still while a laptop sleeps, so no wait for a time of day is longer than this.
_LONGEST_NAP_SECONDS = 5.0


class _Rehearsed(Exception):
    """Rolls a transaction back, and carries its answer out."""

    def __init__(self, answer: Any) -> None:
        self.answer = answer


class Dispatcher:
    """Keeps nothing of the queue, so a restart or a missed event needs no special path."""

    def __init__(
        self,
        database: Database,
        pool: Fleet,
        clock: Clock,
        policy: Policy,
        briefer: Briefer | None = None,
    ) -> None:
        self.database = database
        self.pool = pool
        self.clock = clock
        self.chores_due = Signal()
        self.claims_changed = Signal()
        self.hauls_changed = Signal()
        self.policy = policy
        self.ended_runs: Counter[RunState.ValueType] = Counter()
        self._briefer = briefer
        self._state_cache = StateCache()
        self._woken = Signal()
        self._look_again: datetime | None = None

    async def look(self, work: Callable[[Transaction], T]) -> T:
        return await self.database.read(lambda db: work(self._transaction(db)))

    async def change(self, work: Callable[[Transaction], T]) -> T:
        return await self.change_then(work, lambda _tx, result: result)

    async def note(self, work: Callable[[Transaction], None]) -> None:
        """Make a change that frees no room and moves no deadline, and so needs no pass."""
        work = restrained(work)

        def transact(db: Connection) -> Transaction:
            tx = self._transaction(db)
            backoffs.end_if_clock_was_set_back(tx)
            work(tx)
            return tx

        self._send(await self.database.write(transact))

    async def change_then(
        self,
        work: Callable[[Transaction], T],
        then: Callable[[Transaction, T], R],
        *,
        dry_run: bool = False,
    ) -> R:
        """Make a change and the starts that it allows in one commit. `then` sees the outcome.

        A rehearsal does all the same, and takes it back.
        """
        work = restrained(work)

        def transact(db: Connection) -> tuple[Transaction, Outlook, R]:
            tx = self._transaction(db)
            backoffs.end_if_clock_was_set_back(tx)
            result = work(tx)
            outlook = run_pass(tx)
            if dry_run:
                raise _Rehearsed(then(tx, result))
            return tx, outlook, then(tx, result)

        async def commit_and_send() -> R:
            try:
                tx, outlook, answer = await self.database.write(transact)
            except _Rehearsed as rehearsed:
                return cast(R, rehearsed.answer)
            self._send(tx)
            self._heed(outlook)
            return answer

        # The write goes through even if the caller hangs up, and so must its orders.
        return await to_its_end(commit_and_send())

    def wake(self) -> None:
        """Ask for a pass, since the pool has changed."""
        self._woken.fire()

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
            self.pool.note(tx.saved_machines)
        if tx.hauls_changed:
            self.hauls_changed.fire()
        for machine, orders in tx.orders:
            self.pool.send(machine, orders)
        if tx.claims_changed:
            self.claims_changed.fire()
        self.ended_runs.update(tx.ended_runs)
        log_steps(tx.steps)

    def _heed(self, outlook: Outlook) -> None:
        self.pool.tell_waiting(outlook.tasks_waiting)
        if outlook.chores_due:
            self.chores_due.fire()
        before, self._look_again = self._look_again, outlook.look_again
        if outlook.look_again and (before is None or outlook.look_again < before):
            self.wake()

    def _seconds_to_wait(self) -> float:
        if self._look_again is None:
            return _LONGEST_NAP_SECONDS
        return min((self._look_again - self.clock.now()).total_seconds(), _LONGEST_NAP_SECONDS)

    def _transaction(self, db: Connection) -> Transaction:
        pool, now = self.pool, self.clock.now()
        return Transaction(
            db, now, pool.members, pool.readings, self._state_cache, self.policy, self._briefer
        )
