"""Sends the due teardowns and pushes to the runners. All their state is in the database."""

import asyncio
from functools import partial

from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandResult
from shiftboss_scheduler.change import cleanup
from shiftboss_scheduler.dispatcher import Dispatcher


async def do_chores(dispatcher: Dispatcher) -> None:
    under_way: set[str] = set()

    async def carry_out(errand: Errand) -> None:
        pool, result = dispatcher.pool, None
        if line := pool.open_line(errand.machine):
            # If the connection drops, the operation is simply repeated.
            result = await line.send_on(errand)
        else:
            # Wait for the machine, and then start over, since the job may have changed meanwhile.
            while errand.machine in pool.members and not pool.open_line(errand.machine):
                await pool.changed.next().wait()
            if errand.machine not in pool.members:
                result = ErrandResult(problem=f"{errand.machine} is not among the machines.")
        if result is not None:
            await dispatcher.change(partial(cleanup.finish, sent=errand, result=result))
        under_way.remove(errand.task.id)
        dispatcher.chores_due.fire()

    async with asyncio.TaskGroup() as group:
        while True:
            woken = dispatcher.chores_due.next()
            busy = set(under_way)
            if await dispatcher.look(partial(cleanup.ready, under_way=busy)):
                for errand in await dispatcher.change(partial(cleanup.begin, under_way=busy)):
                    under_way.add(errand.task.id)
                    group.create_task(carry_out(errand))
            await woken.wait()
