"""Machines that disconnect or are lost."""

import asyncio

from shiftboss.scheduler.v1 import machines_pb2, task_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.fleet_steps import (
    begin_on,
    machine,
    move,
    passing,
    queue,
    two_machines,
    vanish,
)
from tests.support.checks import eventually, refused


async def test_a_lost_agent_goes_on_elsewhere_and_its_old_run_is_fenced(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    old, rented = await mini.run_of(id), await rig.join("rented")
    await vanish(rig, mini, "mini")
    rig.clock.advance(599)
    assert "mini is not connected" in (await rig.get(id)).wait_reason and not rented.assignments

    async with passing(rig.clock):
        assert (await rented.assigned(id, 1)).depot.fetch
    assert (await machine(rig, "mini")).lost

    await mini.connect(runs=[old])
    await mini.report(id, "RUNNING")
    await eventually(lambda: old in mini.stops)
    await mini.end(id, last_message="late", branch_status=branch_status(id, "late"))
    task = await rig.get(id)
    assert (task.machine, task.last_message, task.changes.file_count) == ("rented", "", 0)
    assert task.state == task_pb2.TASK_STATE_STARTING and not (await machine(rig, "mini")).lost


async def test_work_that_a_lost_machine_never_returned_does_not_hold_its_agent(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    await mini.end(id, branch_status=branch_status(id, "a"), returned=False)
    await rig.send(id, "more")
    await mini.assigned(id, 2)
    rented = await rig.join("rented")
    await vanish(rig, mini, "mini")

    async with passing(rig.clock):
        assert (await rented.assigned(id, 1)).depot.fetch


async def test_only_a_command_with_retries_and_a_worktree_runs_again_elsewhere(rig):
    mini = await two_machines(rig, slots=4)
    travels = {"agent": "shell", "checkout": CHECKOUT_WORKTREE}
    once, again = await queue(rig, **travels), await queue(rig, **travels, max_retries=1)
    stays = await rig.create(agent="codex", origin_machine="mini", checkout=CHECKOUT_IN_PLACE)
    rented = await rig.join("rented")
    await vanish(rig, mini, "mini")

    async with passing(rig.clock):
        await rented.run_of(again.id)

    assert (await rig.get(once.id)).failure_code == task_pb2.FAILURE_CODE_MACHINE_LOST
    assert "only on mini" in (await rig.until(stays.id, "QUEUED")).wait_reason
    assert len(rented.assignments) == 1


async def test_the_schedulers_own_time_down_or_asleep_loses_no_run(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    await rig.stop_scheduler()
    rig.clock.advance(3600)
    await rig.restart_scheduler()
    rig.clock.advance(3600, asleep=True)

    await mini.connect(runs=[await mini.run_of(id)])
    await mini.end(id)

    assert (await rig.until(id, "SUCCEEDED")).run_count == 1


async def test_a_sleeping_machine_keeps_its_tasks_until_they_are_moved_or_cancelled(rig):
    air = await two_machines(rig, sleeps=True)
    kept, dropped = await begin_on(rig, air), await begin_on(rig, air)
    rented = await rig.join("rented")
    await vanish(rig, air, "mini")

    async with passing(rig.clock):
        await asyncio.gather(rig.cancel(dropped), rig.until(dropped, "CANCELLED"))

    asleep = await rig.get(kept)
    assert (asleep.state, asleep.wait_reason) == (task_pb2.TASK_STATE_RUNNING, "mini is asleep")
    await move(rig, kept, "rented")
    assert await rented.run_of(kept)


async def test_a_move_to_a_machine_that_stays_away_is_called_off(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    rented = await rig.join("rented", slots=0)
    await move(rig, id, "rented")
    await mini.end(id, "SUSPENDED", branch_status=branch_status(id), returned=True)
    await vanish(rig, rented, "rented")

    async with passing(rig.clock):
        assert await mini.assigned(id, 2)


async def test_removing_a_machine_gives_its_runs_up_at_once(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    rented = await rig.join("rented")
    await vanish(rig, mini, "mini")

    await rig.machines.DeleteMachine(machines_pb2.DeleteMachineRequest(name="mini"))

    assert await rented.run_of(id)
    with refused("NOT_FOUND"):
        await machine(rig, "mini")
    with refused("FAILED_PRECONDITION", "own machine"):
        await rig.machines.DeleteMachine(machines_pb2.DeleteMachineRequest(name="laptop"))
