"""Detects machines that stay disconnected, not counting time that the server is down or asleep."""

from functools import partial

from shiftboss_scheduler.change import membership
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher

# A task on a sleeping machine may be cancelled at any time, and this loop must then end its run.
_LOOK_AGAIN_SECONDS = 10.0


async def watch_absences(dispatcher: Dispatcher) -> None:
    pool, clock = dispatcher.pool, dispatcher.clock
    patience = dispatcher.policy.settings.lost_after.total_seconds()
    while True:
        changed = pool.changed.next()
        # A single machine is never marked as lost: its next runner adopts the runs that are left.
        left = {
            name: member.absence.awake_seconds + patience - clock.awake_seconds()
            for name, member in pool.members.items()
            if member.absence and len(pool.members) > 1
        }
        if overdue := [n for n, seconds in left.items() if seconds <= 0 and not pool.is_calling(n)]:
            for name in await dispatcher.look(partial(_unsettled, names=overdue)):
                await dispatcher.change(partial(membership.settle_absence, name=name))
        waits = (seconds if seconds > 0 else _LOOK_AGAIN_SECONDS for seconds in left.values())
        await clock.wait(changed, min(waits, default=None))


def _unsettled(tx: Transaction, names: list[str]) -> list[str]:
    return [name for name in names if name in tx.members and membership.needs_settling(tx, name)]
