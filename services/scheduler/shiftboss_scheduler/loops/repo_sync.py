"""Runs the due sync jobs on each connected machine. All their state is in the database."""

import asyncio
from collections.abc import Sequence
from functools import partial

from shiftboss_common.loops import in_background
from shiftboss_scheduler.change import repo_sync
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.connection import RunnerConnection
from shiftboss_scheduler.store.sync_jobs import due_times, machines_for

_TRANSFERS_AT_ONCE = 4
_SENDING_SECONDS = 40


async def wait_until_sent(dispatcher: Dispatcher, ids: Sequence[str]) -> None:
    """Wait a while for new tasks' code to reach the server, so the submitter can go offline."""
    clock = dispatcher.clock
    deadline = clock.awake_seconds() + _SENDING_SECONDS
    while (left := deadline - clock.awake_seconds()) > 0:
        changed = dispatcher.sync_jobs_changed.next()
        senders = await dispatcher.database.read(lambda db: machines_for(db, ids[0], ids[-1]))
        if dispatcher.policy.restored or not any(map(dispatcher.fleet.connection_to, senders)):
            return
        await clock.wait(changed, left)


async def run_sync_jobs(dispatcher: Dispatcher) -> None:
    busy: set[str] = set()

    async def notice_arrivals() -> None:
        while True:
            await dispatcher.fleet.changed.next().wait()
            dispatcher.sync_jobs_changed.fire()

    async def work_off(machine: str, connection: RunnerConnection) -> None:
        transfers = iter(await dispatcher.change(partial(repo_sync.begin, machine=machine)))

        async def take_turns() -> None:
            for transfer in transfers:
                if (
                    connection.closed
                    or (result := await connection.run_operation(transfer.errand)) is None
                ):
                    return
                await dispatcher.change(partial(repo_sync.finish, transfer=transfer, result=result))

        await asyncio.gather(*(take_turns() for _ in range(_TRANSFERS_AT_ONCE)))
        busy.remove(machine)
        dispatcher.sync_jobs_changed.fire()

    async with in_background(notice_arrivals), asyncio.TaskGroup() as group:
        while True:
            woken, later = dispatcher.sync_jobs_changed.next(), []
            for machine, due in (await dispatcher.database.read(due_times)).items():
                if machine in busy or not (connection := dispatcher.fleet.connection_to(machine)):
                    continue
                if (seconds := (due - dispatcher.clock.now()).total_seconds()) > 0:
                    later.append(seconds)
                else:
                    busy.add(machine)
                    group.create_task(work_off(machine, connection))
            await dispatcher.clock.wait(woken, min(later, default=None))
