"""Helpers for tests with several machines."""

import asyncio
import contextlib

from shiftboss.internal.runner.v1.runner_pb2 import Findings
from shiftboss.scheduler.v1 import machines_pb2, scheduler_pb2
from shiftboss_common.loops import in_background
from tests.scheduler.branch_statuses import branch_status
from tests.support.checks import eventually


async def two_machines(rig, *, home_slots=0, **connection):
    """Start a laptop with the repository, and a mini. The laptop has no slots by default."""
    await rig.start(slots=home_slots, installed_agents=["codex"])
    rig.runner.findings.MergeFrom(Findings(repository=True, current_branch="main"))
    return await rig.join("mini", **connection)


async def queue(rig, **fields):
    """Queue an agent's task from the laptop, which sends its code."""

    async def send():
        await eventually(lambda: rig.runner.ops)
        await rig.runner.answer(rig.runner.ops.pop())

    rig.runner.ops.clear()
    task, _ = await asyncio.gather(rig.create(**{"agent": "codex", **fields}), send())
    return task


async def begin_on(rig, puppet, **fields):
    id = (await queue(rig, **fields)).id
    await puppet.report(
        id, "RUNNING", agent_conversation_id="first", branch_status=branch_status(id)
    )
    await rig.until(id, "RUNNING")
    return id


async def machine(rig, name):
    return await rig.machines.GetMachine(machines_pb2.GetMachineRequest(name=name))


async def vanish(rig, puppet, name):
    puppet.disconnect()

    async def noticed():
        return not (await machine(rig, name)).connected

    await eventually(noticed)


@contextlib.asynccontextmanager
async def passing(clock):
    """Let minutes go by until the block is over."""

    async def tick():
        while True:
            clock.advance(60)
            await asyncio.sleep(0.02)

    async with in_background(tick):
        yield


def move(rig, id, name, **fields):
    return rig.api.MoveTask(scheduler_pb2.MoveTaskRequest(id=id, machine=name, **fields))


def drain(rig, name, **fields):
    return rig.machines.DrainMachine(machines_pb2.DrainMachineRequest(name=name, **fields))


def undrain(rig, name):
    return rig.machines.UndrainMachine(machines_pb2.UndrainMachineRequest(name=name))
