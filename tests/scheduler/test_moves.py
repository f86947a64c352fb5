"""Moving tasks between machines, and draining."""

import pytest

from shiftboss.scheduler.v1 import machines_pb2, task_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.fleet_steps import begin_on, drain, move, queue, two_machines, undrain, vanish
from tests.support.checks import refused


@pytest.fixture
async def mini(rig):
    return await two_machines(rig)


async def stop_for_the_move(puppet, id, desired_state="PAUSE_SOON", returned=True):
    await puppet.desired(id, desired_state)
    await puppet.end(id, "SUSPENDED", branch_status=branch_status(id, "a"), returned=returned)


async def test_an_agent_goes_on_elsewhere_and_then_stays_there(rig, mini):
    id = await begin_on(rig, mini, pinned_machine="mini")
    rented = await rig.join("rented")

    await move(rig, id, "rented")
    await stop_for_the_move(mini, id)

    given = await rented.assigned(id, 1)
    assert (given.handover.history_machine, given.handover.mid_turn) == ("mini", True)
    assert await mini.take_op(id, "RELEASE")
    await rented.report(id, "RUNNING", agent_conversation_id="second")
    moved = await rig.until(id, "RUNNING")
    assert (moved.pinned_machine, moved.conversation_id) == ("rented", f"task-{id}")
    assert not moved.HasField("relocation")
    await rented.end(id, branch_status=branch_status(id, "a"), returned=True)
    await rig.send(id, "more")
    assert (await rented.assigned(id, 2)).handover.history_machine == "rented"


async def test_a_move_that_cannot_start_leaves_the_task_where_it_was(rig, mini):
    id = await begin_on(rig, mini)
    rented = await rig.join("rented")
    await move(rig, id, "rented")
    await stop_for_the_move(mini, id)

    await rented.end(id, "FAILED", failure_code=task_pb2.FAILURE_CODE_SET_UP_FAILED)

    back = await mini.assigned(id, 2)
    assert (back.task.agent_conversation_id, back.handover.history_machine) == ("first", "mini")


async def test_a_move_whose_work_cannot_be_sent_leaves_the_task_where_it_was(rig, mini):
    id = await begin_on(rig, mini)
    rented = await rig.join("rented")
    await move(rig, id, "rented")
    await stop_for_the_move(mini, id, returned=False)

    await mini.do(id, "SEND", problem="The disk is full.")

    assert not (await mini.assigned(id, 2)).depot.fetch
    assert not rented.assignments


async def test_a_queued_task_is_pinned_anew(rig, mini):
    await drain(rig, "mini")
    agent, command = await queue(rig), await rig.create()
    await rig.join("rented")

    assert (await move(rig, command.id, "rented")).machine == "rented"
    assert (await rig.get(agent.id)).origin_machine == ""
    assert (await rig.get(command.id)).origin_machine == "rented"


@pytest.mark.parametrize(
    ("fields", "words"),
    [({}, "a command that has begun"), ({"agent": "codex"}, "works in place")],
)
async def test_what_cannot_move_says_why(rig, mini, fields, words):
    task = await rig.create(origin_machine="mini", checkout=CHECKOUT_IN_PLACE, **fields)
    with refused("FAILED_PRECONDITION", words):
        await move(rig, task.id, "laptop")


async def test_a_machine_that_could_not_take_the_task_is_refused(rig, mini):
    id = await begin_on(rig, mini)
    await rig.join("bare", installed_agents=[])
    await vanish(rig, await rig.join("gone"), "gone")

    for name, words in [("bare", "does not have codex"), ("gone", "not connected")]:
        with refused("FAILED_PRECONDITION", words):
            await move(rig, id, name)
    with refused("NOT_FOUND", 'did you mean "mini"'):
        await move(rig, id, "minni")
    assert not mini.orders


async def test_a_drain_moves_agents_at_their_turns_end_and_leaves_commands(rig, mini):
    id = await begin_on(rig, mini)
    command = await rig.create(pinned_machine="mini")
    rented = await rig.join("rented")

    await drain(rig, "mini", move=True)
    await stop_for_the_move(mini, id, "PAUSE_AFTER_TURN")

    assert await rented.run_of(id)
    assert await mini.run_of(command.id) not in mini.orders


async def test_an_undrain_calls_the_moves_off(rig, mini):
    id = await begin_on(rig, mini)
    await rig.join("rented")
    await drain(rig, "mini", move=True)
    await mini.desired(id, "PAUSE_AFTER_TURN")

    await undrain(rig, "mini")

    await mini.desired(id, "UNSPECIFIED")
    assert not (await rig.get(id)).HasField("relocation")


def remove(rig, name):
    return rig.machines.DeleteMachine(machines_pb2.DeleteMachineRequest(name=name))


@pytest.mark.parametrize("take_away", [drain, remove])
async def test_a_move_is_called_off_when_its_goal_goes_in_mid_turn(rig, mini, take_away):
    id = await begin_on(rig, mini)
    await rig.join("rented")
    await move(rig, id, "rented", after_turn=True)
    await mini.desired(id, "PAUSE_AFTER_TURN")

    await take_away(rig, "rented")

    assert not (await rig.get(id)).HasField("relocation")
    await mini.desired(id, "UNSPECIFIED")


async def test_a_drain_outlasts_a_restart_and_a_hello(rig, mini):
    await drain(rig, "mini")
    await rig.restart_scheduler()
    await mini.connect()

    assert (await rig.create(pinned_machine="mini")).wait_code == task_pb2.WAIT_CODE_DRAINED
