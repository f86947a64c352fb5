"""Which task is evicted when a machine is short of memory."""

import pytest

from shiftboss.load.v1.load_pb2 import LEVEL_RED
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_scheduler.decide.eviction import Eviction, Thaw, plan_eviction
from shiftboss_scheduler.decide.model import Mark, Shape
from tests.scheduler.decide.builders import NOW, a_machine, a_reading, a_world, ago, on

URGENT = Shape(priority=task_pb2.PRIORITY_URGENT)
BACKGROUND = Shape(priority=task_pb2.PRIORITY_BACKGROUND)


def red(available=0.3, growing=(1, 2), **fields):
    figures = {"used": {1: 4, 2: 4}, "memory_level": LEVEL_RED, **fields}
    return a_reading(available, growing=growing, level=LEVEL_RED, **figures)


def agent(id, shape=None, **fields):
    return on(id, shape, is_shell=False, **fields)


def evicted(*occupants, gated=True, **fields):
    machine = a_machine(*occupants, **{"reading": red(), **fields})
    step = plan_eviction(machine, a_world(machine, gated=gated))
    assert not isinstance(step, Thaw)
    return step.task_id if isinstance(step, Eviction) else None


@pytest.mark.parametrize(
    ("occupants", "growing", "expected"),
    [
        pytest.param([agent(1, BACKGROUND), agent(2)], (), 1, id="the lowest rank"),
        pytest.param([agent(1, started=ago(minutes=1)), agent(2)], (), 2, id="the newest"),
        pytest.param([on(1, BACKGROUND), agent(2)], (1,), 1, id="a growing command"),
        pytest.param(
            [on(1, BACKGROUND), agent(2, URGENT)], (), 2, id="a steady one is passed over"
        ),
        pytest.param([on(1), on(2)], (), None, id="only steady commands"),
        pytest.param([on(1), on(2, frozen=True)], (1,), None, id="the last would thaw at once"),
        pytest.param([agent(1), agent(2, going=True)], (), None, id="one at a time"),
    ],
)
def test_which_task_is_evicted(occupants, growing, expected):
    assert evicted(*occupants, reading=red(growing=growing)) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"reading": red(taken=ago(seconds=60))}, None, id="a stale reading"),
        pytest.param({"reading": red(memory_level=0)}, None, id="red for another cause"),
        pytest.param({"gated": False}, None, id="the gate is off"),
        pytest.param({"marks": {Mark.EVICTION: NOW}}, None, id="no reading since the last"),
        pytest.param({"marks": {Mark.EVICTION: ago(seconds=2)}}, 2, id="still short since"),
        pytest.param(
            {"marks": {Mark.EVICTION: ago(seconds=19)}, "reading": red(3)}, None, id="pressure lags"
        ),
        pytest.param({"reading": red(used={1: 1, 2: 1, 3: 6})}, None, id="the culprit has ended"),
    ],
)
def test_when_a_task_is_evicted(fields, expected):
    assert evicted(agent(1), agent(2), **fields) == expected


def test_with_nothing_running_the_first_ranked_frozen_one_thaws_whatever_the_gate_says():
    by_a_person = on(3, URGENT, frozen=True)
    frozen = [
        on(id, shape, frozen=True, for_memory=True) for id, shape in ((1, BACKGROUND), (2, None))
    ]
    machine = a_machine(*frozen, by_a_person, reading=red())
    assert plan_eviction(machine, a_world(machine)) == Thaw(2)
