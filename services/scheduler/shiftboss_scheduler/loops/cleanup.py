"""Sends the due teardowns and pushes to the runners. All their state is in the database."""

import asyncio
from functools import partial

from shiftboss.internal.runner.v1.errands_pb2 import Errand, ErrandResult
from shiftboss_scheduler.change import cleanup
from shiftboss_scheduler.dispatcher import Dispatcher


async def run_background_jobs(dispatcher: Dispatcher) -> None:
    under_way: set[str] = set()

    async def carry_out(errand: Errand) -> None:
        fleet, result = dispatcher.fleet, None
        if connection := fleet.connection_to(errand.machine):
            # If the connection drops, the operation is simply repeated.
            result = await connection.run_operation(errand)
        else:
            # Wait for the machine, and then start over, since the job may have changed meanwhile.
            while errand.machine in fleet.machines and not fleet.connection_to(errand.machine):
                await fleet.changed.next().wait()
            if errand.machine not in fleet.machines:
                result = ErrandResult(problem=f"{errand.machine} is not among the machines.")
        if result is not None:
            await dispatcher.change(partial(cleanup.finish, sent=errand, result=result))
        under_way.remove(errand.task.id)
        dispatcher.background_jobs_due.fire()

    async with asyncio.TaskGroup() as group:
        while True:
            woken = dispatcher.background_jobs_due.next()
            busy = set(under_way)
            if await dispatcher.read(partial(cleanup.ready, under_way=busy)):
                for errand in await dispatcher.change(partial(cleanup.begin, under_way=busy)):
                    under_way.add(errand.task.id)
                    group.create_task(carry_out(errand))
            await woken.wait()
