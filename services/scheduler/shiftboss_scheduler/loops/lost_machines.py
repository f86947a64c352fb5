"""Detects machines that stay disconnected, not counting time that the server is down or asleep."""

from functools import partial

from shiftboss_scheduler.change import membership
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher

# A task on a sleeping machine may be cancelled at any time, and this loop must then end its run.
_LOOK_AGAIN_SECONDS = 10.0


async def watch_absences(dispatcher: Dispatcher) -> None:
    fleet, clock = dispatcher.fleet, dispatcher.clock
    lost_after = dispatcher.policy.settings.lost_after.total_seconds()
    while True:
        changed = fleet.changed.next()
        # A single machine is never marked as lost: its next runner adopts the runs that are left.
        left = {
            name: entry.absence.awake_seconds + lost_after - clock.awake_seconds()
            for name, entry in fleet.machines.items()
            if entry.absence and len(fleet.machines) > 1
        }
        if overdue := [
            n for n, seconds in left.items() if seconds <= 0 and not fleet.has_open_stream(n)
        ]:
            for name in await dispatcher.read(partial(_unsettled, names=overdue)):
                await dispatcher.change(partial(membership.settle_absence, name=name))
        waits = (seconds if seconds > 0 else _LOOK_AGAIN_SECONDS for seconds in left.values())
        await clock.wait(changed, min(waits, default=None))


def _unsettled(tx: Transaction, names: list[str]) -> list[str]:
    return [name for name in names if name in tx.machines and membership.needs_settling(tx, name)]
