"""What must hold of every plan, checked without the rules' own arithmetic."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from shiftboss.load.v1 import load_pb2
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.units import GIB
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.decide.holds import hold
from shiftboss_scheduler.decide.model import Mark, ProjectRules, Waiter
from shiftboss_scheduler.decide.plan import plan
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

URGENT, BLOCKING, NORMAL, BACKGROUND = task_pb2.Priority.values()[1:]
shapes = st.builds(
    declared,
    st.sampled_from([0.25, 1, 2, 5, 12]),
    priority=st.sampled_from([URGENT, BLOCKING, NORMAL, BACKGROUND]),
    workspace=st.sampled_from("ab"),
    project=st.sampled_from("12"),
    needs=st.sampled_from([(), (), ("gpu",)]),
    heavy=st.sampled_from([False, False, True]),
)
gates = st.sampled_from([load_pb2.GATE_STATE_OPEN] * 5 + load_pb2.GateState.values()[2:])


@st.composite
def machines(draw, name):
    reading = a_reading(
        draw(st.integers(0, 10)),
        level=draw(st.sampled_from([load_pb2.LEVEL_GREEN] * 3 + [load_pb2.LEVEL_AMBER])),
        taken=ago(seconds=draw(st.sampled_from([0, 0, 0, 59, 60]))),
    )
    reading.gate.state = draw(gates)
    return a_machine(
        *(on(1000 + n, shape) for n, shape in enumerate(draw(st.lists(shapes, max_size=2)))),
        name=name,
        slots=draw(st.integers(0, 6)),
        reading=reading,
        connected=draw(st.sampled_from([True] * 5 + [False])),
        capabilities=frozenset(draw(st.sampled_from([(), ("gpu",)]))),
        marks={Mark.HEAVY_START: ago(minutes=draw(st.sampled_from([4, 5])))},
    )


limits = st.integers(0, 5)
worlds = st.builds(
    a_world,
    machines("attic"),
    machines("laptop"),
    workspace_limits=st.dictionaries(st.sampled_from("ab"), limits),
    projects=st.dictionaries(st.sampled_from("12"), st.builds(ProjectRules, max_running=limits)),
)
queues = st.lists(st.tuples(shapes, st.integers(0, 400)), max_size=14)


def lanes_of(waiting):
    lanes = {}
    for waiter, shape in sorted(
        waiting.items(), key=lambda pair: (pair[0].queue_time, pair[0].task_id)
    ):
        lanes.setdefault(shape, []).append(waiter)
    return lanes


def waiting_of(queue):
    return {Waiter(id, ago(minutes=waited)): shape for id, (shape, waited) in enumerate(queue)}


@settings(max_examples=200)
@given(worlds, queues)
def test_no_start_passes_a_limit_or_a_closed_gate(world, queue):
    starts = plan(lanes_of(waiting_of(queue)), world).starts

    assert len({start.waiter for start in starts}) == len(starts)
    everything = [o.shape for m in world.machines for o in m.occupants] + [s.shape for s in starts]
    in_workspace = Counter(shape.workspace for shape in everything)
    in_project = Counter(shape.project for shape in everything)
    for start in starts:
        shape, [machine] = start.shape, [m for m in world.machines if m.name == start.machine]
        new = [s.shape for s in starts if s.machine == machine.name]
        there, reading = [o.shape for o in machine.occupants] + new, machine.reading
        assert machine.connected
        assert reading.gate.state == load_pb2.GATE_STATE_OPEN
        assert reading.create_time.seconds > ago(seconds=60).timestamp()
        assert reading.level == load_pb2.LEVEL_GREEN or shape.priority in (URGENT, BLOCKING)
        assert set(shape.needs) <= machine.capabilities
        assert len(there) <= machine.max_running
        assert reading.memory_available_bytes - sum(s.booking for s in there) >= GIB
        assert in_workspace[shape.workspace] <= world.workspace_limits.get(shape.workspace, 99)
        if shape.project in world.projects:
            assert in_project[shape.project] <= world.projects[shape.project].max_running
        if shape.heavy:
            assert sum(s.heavy for s in there) <= 2
            assert sum(s.heavy for s in new) == 1
            assert machine.marks[Mark.HEAVY_START] <= ago(minutes=5)


fleets = st.builds(
    a_world,
    *(machines(name) for name in ("air", "attic", "laptop", "mini")),
    workspace_limits=st.dictionaries(st.sampled_from("ab"), limits),
)


@settings(max_examples=150)
@given(fleets, queues)
def test_asking_few_machines_decides_as_asking_all_does(world, queue):
    lanes = lanes_of(waiting_of(queue))

    quick, thorough = plan(lanes, world), plan(lanes, world, explain=lanes)

    assert quick.starts == thorough.starts
    assert quick.waits.keys() == thorough.waits.keys()
    for shape, wait in quick.waits.items():
        told = thorough.waits[shape]
        assert (wait.code, wait.reserves) == (told.code, told.reserves)
        assert told.reason.startswith(wait.reason)


def test_room_is_reserved_where_the_task_could_ever_fit():
    crowded = a_machine(on(8), name="air", reading=a_reading(3))
    busy = a_machine(on(9, declared(6)), name="mini")
    pinned = declared(1, pinned_to="mini", home="mini")

    assert decide(a_world(crowded, busy), declared(5), pinned) == ["NO_MEMORY", "RESERVED"]


@given(worlds, queues)
def test_every_task_starts_or_has_a_reason(world, queue):
    waiting = waiting_of(queue)
    decided = plan(lanes_of(waiting), world)
    for waiter in waiting.keys() - {start.waiter for start in decided.starts}:
        wait = decided.waits[waiting[waiter]]
        assert wait.code and wait.reason


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 5, 9]), st.integers(1, 8), limits.filter(bool), st.booleans())
def test_lower_ranked_tasks_cannot_pass_one_for_ever(data, size, slots, limit, heavy):
    """Small tasks keep coming, and one run ends each minute."""
    first = Waiter(0, NOW)
    small = st.builds(declared, st.sampled_from([0.5, 1, 3]), workspace=st.sampled_from("ab"))
    world = a_world(a_machine(slots=slots), workspace_limits={"a": limit})
    waiting, ids, running = {}, iter(range(1, 1000)), []
    for minute in range(-3, 2 * slots + 1):
        now = NOW + timedelta(minutes=minute)
        if minute == 0:
            waiting[first] = declared(size, workspace="a", heavy=heavy)
        if running:
            running.pop(data.draw(st.integers(0, len(running) - 1)) if minute < 0 else 0)
        for _ in range(4):
            waiting[Waiter(next(ids), now)] = replace(data.draw(small), priority=BACKGROUND)
        machine = a_machine(*running, slots=slots, reading=a_reading(taken=now))
        for start in plan(lanes_of(waiting), replace(world, now=now, machines=[machine])).starts:
            if start.waiter == first:
                return
            running.append(on(start.waiter.task_id, waiting.pop(start.waiter)))
    raise AssertionError("it never started")


@given(
    st.lists(st.sampled_from(task_pb2.TaskState.values()), max_size=3),
    st.integers(-2, 2),
    st.integers(-2, 2),
    st.booleans(),
    st.booleans(),
)
def test_nothing_leaves_its_hold_early(after, start_in, retry_in, after_any, released):
    task = task_pb2.Task(
        earliest_start_time=to_timestamp(NOW + timedelta(microseconds=start_in)),
        retry_time=to_timestamp(NOW + timedelta(microseconds=retry_in)),
        after_any=after_any,
        released_by="1" * released,
    )
    free = set(after) <= {task_pb2.TASK_STATE_SUCCEEDED} and max(start_in, retry_in) <= 0
    states = {str(id): state for id, state in enumerate(after)}
    assert (hold(task, states, NOW) is None) == (free and (released or not after_any))
