"""Which tasks a plan starts, and why the others wait."""

from datetime import timedelta

import pytest

from shiftboss.load.v1.load_pb2 import LEVEL_AMBER
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.units import GIB
from shiftboss_scheduler.decide.model import Basis, Mark, ProjectRules, Shape
from tests.scheduler.decide.builders import (
    NOW,
    a_machine,
    a_reading,
    a_world,
    ago,
    decide,
    declared,
    on,
)

URGENT = Shape(priority=task_pb2.PRIORITY_URGENT)
BLOCKING = Shape(priority=task_pb2.PRIORITY_BLOCKING)
NORMAL = Shape()
BACKGROUND = Shape(priority=task_pb2.PRIORITY_BACKGROUND)
HEAVY, SIMULATING = Shape(heavy=True), Shape(needs=("simulator",))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(URGENT, BLOCKING, id="urgent before blocking"),
        pytest.param(BLOCKING, (NORMAL, ago(minutes=199)), id="half a point short"),
        pytest.param((NORMAL, ago(minutes=200)), BLOCKING, id="a tie goes to the oldest"),
        pytest.param((BACKGROUND, ago(minutes=201)), NORMAL, id="waiting overtakes one level"),
        pytest.param(BLOCKING, (BACKGROUND, ago(days=9)), id="waiting counts 150 at most"),
        pytest.param(Shape(pause_ran_out=True), (BLOCKING, ago(minutes=99)), id="a pause run out"),
        pytest.param((BLOCKING, ago(minutes=101)), Shape(pause_ran_out=True), id="counts 150"),
    ],
)
def test_the_one_slot_goes_by_rank(first, second):
    assert decide(a_world(a_machine(slots=1)), second, first) == ["NO_SLOT", "START"]


def test_on_amber_only_urgent_and_blocking_start_whatever_the_scores():
    world = a_world(a_machine(reading=a_reading(level=LEVEL_AMBER)))
    highest = Shape(pause_ran_out=True), ago(days=1)
    assert decide(world, highest, BLOCKING, URGENT) == ["MACHINE_AMBER", "START", "START"]


def test_a_task_that_cannot_start_holds_up_no_other():
    world = a_world(workspace_limits={"full": 0}, projects={"7": ProjectRules(max_running=1)})
    queue = [Shape(needs=("gpu",)), declared(9.1), Shape(workspace="full")]
    queue += [Shape(project="7"), Shape(project="7"), NORMAL]
    expected = ["NEEDS", "TOO_LARGE", "WORKSPACE_LIMIT", "START", "PROJECT_LIMIT", "START"]
    assert decide(world, *queue) == expected


def test_a_projects_needs_count_as_its_tasks():
    projects = {"7": ProjectRules(needs=("gpu",))}
    assert decide(a_world(projects=projects), Shape(project="7")) == ["NEEDS"]
    able = a_machine(capabilities=frozenset({"gpu"}))
    assert decide(a_world(able, projects=projects), Shape(project="7")) == ["START"]


@pytest.mark.parametrize(
    ("occupants", "reading", "starts"),
    [
        pytest.param([], a_reading(10), 4, id="a burst starts in one pass"),
        pytest.param([], a_reading(9), 4, id="exactly at the amber line"),
        pytest.param([], a_reading(8.99), 3, id="just under it"),
        pytest.param([on(9, declared(4))], a_reading(9), 2, id="booked and not yet taken"),
        pytest.param([on(9, declared(4))], a_reading(5, used={9: 4}), 2, id="taken counts once"),
        pytest.param([on(9, declared(1))], a_reading(3, used={9: 6}), 1, id="over its booking"),
        pytest.param([], a_reading(1, used={9: 8}), 4, id="an ended run is free at once"),
        pytest.param([on(9, declared(4), frozen=True)], a_reading(9), 2, id="frozen keeps it"),
    ],
)
def test_starts_stop_at_the_amber_line(occupants, reading, starts):
    fates = decide(a_world(a_machine(*occupants, reading=reading)), *[declared(2)] * 6)
    assert fates == ["START"] * starts + ["NO_MEMORY"] * (6 - starts)


def test_the_first_ranked_task_that_lacks_only_room_reserves_it_on_one_machine():
    busy = a_machine(on(9, declared(4)))
    assert decide(a_world(busy), declared(6), declared(1)) == ["NO_MEMORY", "RESERVED"]
    assert decide(a_world(busy), declared(1), declared(6)) == ["START", "NO_MEMORY"]
    other = a_machine(on(8, declared(4)), name="attic")
    fates = decide(a_world(busy, other), declared(6), declared(7), declared(1))
    assert fates == ["NO_MEMORY", "NO_MEMORY", "START"]


def test_memory_that_other_programs_hold_is_not_worth_reserving_for():
    world = a_world(a_machine(reading=a_reading(4)))
    assert decide(world, declared(6), declared(1)) == ["NO_MEMORY", "START"]


def test_an_estimate_that_cannot_be_met_runs_alone():
    guess = Shape(booking=20 * GIB, basis=Basis.LEARNED)
    assert decide(a_world(), guess, declared(1)) == ["START", "NO_MEMORY"]
    assert decide(a_world(a_machine(on(9))), guess, declared(1)) == ["NO_MEMORY", "RESERVED"]


def test_with_the_gate_off_only_defaults_go_unbooked():
    default = Shape(booking=8 * GIB)
    fates = decide(a_world(gated=False), default, default, declared(8), declared(8))
    assert fates == ["START", "START", "START", "NO_MEMORY"]


def test_a_thaw_passes_a_reservation_that_waits_for_its_memory():
    world = a_world(a_machine(on(2, declared(2), frozen=True), on(9, declared(4))))
    assert decide(world, declared(6), Shape(frozen_on="laptop")) == ["NO_MEMORY", "START"]


def test_what_was_frozen_for_memory_thaws_before_any_new_start():
    frozen, thaw = on(2, frozen=True, for_memory=True), Shape(frozen_on="laptop")
    assert decide(a_world(a_machine(frozen)), URGENT) == ["THAW_FIRST"]
    assert decide(a_world(a_machine(frozen, slots=1)), URGENT, thaw) == ["NO_SLOT", "START"]
    assert decide(a_world(a_machine(frozen)), URGENT, thaw) == ["START", "START"]


OLD, NEW = ago(minutes=2), ago(minutes=2) + timedelta(seconds=1)


@pytest.mark.parametrize(
    ("occupants", "booted", "fate"),
    [
        pytest.param([on(8, HEAVY)], 0, "START", id="one of two"),
        pytest.param([on(8, HEAVY), on(9, SIMULATING)], 0, "HEAVY_LIMIT", id="two of two"),
        pytest.param([], 2, "HEAVY_LIMIT", id="booted by hand"),
        pytest.param([on(8, HEAVY)], 1, "HEAVY_LIMIT", id="one of each"),
        pytest.param([on(8, SIMULATING, started=NEW)], 1, "HEAVY_LIMIT", id="still booting"),
        pytest.param([on(8, SIMULATING, started=OLD)], 1, "START", id="its own counts once"),
    ],
)
def test_heavy_tasks_and_booted_simulators_share_a_limit(occupants, booted, fate):
    reading = a_reading(booted_simulators=booted)
    machine = a_machine(*occupants, reading=reading, capabilities=frozenset({"simulator"}))
    assert decide(a_world(machine), SIMULATING, NORMAL) == [fate, "START"]


@pytest.mark.parametrize(
    ("last", "fates"),
    [
        (ago(seconds=299), ["START_GAP", "START_GAP", "START"]),
        (ago(seconds=300), ["START", "START_GAP", "START"]),
        pytest.param(
            NOW + timedelta(hours=5), ["START", "START_GAP", "START"], id="clock set back"
        ),
    ],
)
def test_heavy_starts_are_five_minutes_apart(last, fates):
    world = a_world(a_machine(marks={Mark.HEAVY_START: last}))
    assert decide(world, HEAVY, HEAVY, NORMAL) == fates


def test_ordinary_starts_keep_a_gap_only_if_told_to():
    assert decide(a_world(settings={"start_gap": "1s"}), NORMAL, NORMAL) == ["START", "START_GAP"]
