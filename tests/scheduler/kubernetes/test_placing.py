"""Placing tasks in a pool."""

from datetime import timedelta

import pytest

from shiftboss_common.text.units import GIB
from shiftboss_scheduler.decide.model import MachineState, Setback, Shape, Trouble, Waiter
from shiftboss_scheduler.decide.plan import plan
from tests.scheduler.decide.builders import NOW, a_machine, a_world, decide, declared

SOON = NOW + timedelta(seconds=1)


def a_pool(slots=3, trouble=None, **fields):
    return MachineState("farm", slots, own=False, pool=True, trouble=trouble or Trouble(), **fields)


def machines_for(count, shape, *machines):
    lanes = {shape: [Waiter(id, NOW) for id in range(count)]}
    return [start.machine for start in plan(lanes, a_world(*machines)).starts]


def test_a_pool_has_a_limit_but_no_gate_no_memory_and_no_pacing():
    world = a_world(a_pool(), settings={"start_gap": "1m", "max_heavy": 1})

    fates = decide(world, *[declared(900, heavy=True, travels=True)] * 4)

    assert fates == ["START", "START", "START", "NO_SLOT"]


def test_a_spill_pool_takes_only_what_no_machine_has_room_for():
    anywhere, laptop = Shape(travels=True), a_machine(slots=2)

    assert machines_for(3, anywhere, a_pool(100, spill=True), laptop) == ["laptop"] * 2 + ["farm"]
    assert machines_for(1, declared(50, travels=True), a_pool(spill=True), laptop) == ["farm"]
    assert machines_for(2, anywhere, a_pool(100), laptop) == ["laptop", "farm"]


@pytest.mark.parametrize(
    ("trouble", "fates"),
    [
        pytest.param(Trouble("It is away."), ["CLUSTER", "CLUSTER"], id="unusable"),
        pytest.param(Trouble("", [Setback(0, SOON, "")]), ["CLUSTER", "CLUSTER"], id="no image"),
        pytest.param(Trouble("", [Setback(2 * GIB, SOON, "")]), ["CLUSTER", "START"], id="no room"),
        pytest.param(
            Trouble("", [Setback(0, NOW, "")]), ["START", "START"], id="time to try again"
        ),
    ],
)
def test_trouble_holds_only_the_tasks_that_would_meet_it(trouble, fates):
    queue = (declared(2, travels=True), declared(1, travels=True))

    assert decide(a_world(a_pool(trouble=trouble)), *queue) == fates
    assert decide(a_world(a_pool(trouble=trouble), a_machine()), *queue) == ["START", "START"]


def test_an_agent_that_ran_in_a_pod_can_go_on_anywhere():
    begun = Shape(travels=True, begun=True, history_on="farm")

    assert machines_for(1, begun, a_pool(slots=0), a_machine()) == ["laptop"]
