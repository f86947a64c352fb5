"""Planning by groups of lanes decides as reading every lane does, and reads far less."""

import contextlib
import itertools
import random
import sqlite3
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import NullPool, create_engine

from shiftboss.load.v1.load_pb2 import LEVEL_AMBER, LEVEL_GREEN
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_WAITING
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.db.schema import migrate
from shiftboss_common.text.units import GIB, MIB
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import Basis, Policy, Setback, Shape, Trouble, Waiter
from shiftboss_scheduler.decide.plan import plan
from shiftboss_scheduler.decide.rank import last_within, rank
from shiftboss_scheduler.fleet.state_cache import StateCache
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store import lanes, tasks, workspaces
from shiftboss_scheduler.store.tasks import Place
from tests.scheduler.decide.builders import NOW, a_machine, a_reading, a_world, ago, declared, on
from tests.scheduler.test_needs_person import database_at

PRIORITIES = task_pb2.Priority.values()[1:]
# Ranks tie across priorities 200 minutes apart, and stop rising at 300. One is in the future.
MINUTES = (-1, 0, 0, 1, 100, 200, 201, 300, 300, 301, 500)
PROJECTS = "123456"
NO_CODE = -1


@pytest.fixture
def db(tmp_path):
    migrate(path := tmp_path / "scheduler.db", MIGRATIONS)
    with create_engine(f"sqlite:///{path}", poolclass=NullPool).connect() as connection:
        connection.exec_driver_sql("BEGIN")
        yield connection


@contextlib.contextmanager
def undone(db):
    db.exec_driver_sql("SAVEPOINT example")
    yield
    db.exec_driver_sql("ROLLBACK TO example")


def save(db, id, shape, since=NOW, *, new=True, **fields):
    task = Task(id=str(id), project=shape and shape.project, **fields)
    task.queue_time.CopyFrom(to_timestamp(since))
    tasks.save(db, task, Place(shape and shape.key, likeness="a/"), new=new)


def save_project(db, id, dice):
    terms = dice.choice(
        [{}] * 4 + [{"max_running": 1}, {"needs": ["gpu"]}, {"file_needs": ["gpu"]}]
    )
    workspaces.save_project(db, Project(id=id, directory=f"/{id}", **terms))


def projects_in(db):
    return Transaction(db, NOW, {}, {}, StateCache(), Policy()).world().projects


def some_kind(dice):
    """Return a shape, apart from its project and its booking."""
    odd = [
        {"heavy": True},
        {"skip_queue": True},
        {"pause_ran_out": True},
        {"workspace": "narrow"},
        {"frozen_on": "a"},
        {"pinned_to": "b"},
        {"orchestrator": True},
        {"merge_check": True},
        {"lacks_desktop": True},
        {"holds_desktop": True},
        {"agents": ("codex",)},
        {"agents": ("codex", "claude")},
        {"agents": ("codex",), "begun": True},
        {"agents": ("codex",), "begun": True, "parked": True},
    ]
    return Shape(
        priority=dice.choice(PRIORITIES),
        basis=dice.choice([Basis.DECLARED, *Basis]),
        travels=True,
        **dice.choice([{}] * 7 + odd),
    )


def some_shape(dice, kinds):
    # Every threshold is a whole number of GiB, or one byte less.
    booking = max(dice.choice([0, 1, 1, 2, 2, 3, 4, 5, 7, 9, 12]) * GIB + dice.randint(-1, 1), 0)
    return replace(dice.choice(kinds), project=dice.choice(PROJECTS), booking=booking)


def some_machine(dice, name, frozen):
    running = [
        on(900 + n, declared(dice.randint(1, 3), project=dice.choice(PROJECTS)))
        for n in range(dice.randrange(3))
    ]
    level = dice.choice([LEVEL_GREEN] * 7 + [LEVEL_AMBER])
    setback = Setback(dice.randint(2, 5) * GIB, NOW + timedelta(minutes=1), "no node")
    return a_machine(
        *running,
        *frozen,
        name=name,
        own=name == "a",
        slots=dice.choice([1, 2, 3, 8]),
        reading=a_reading(dice.randint(0, 10), level=level),
        capabilities=frozenset(dice.choice([(), ("gpu",)])),
        installed_agents=("codex", "claude"),
        trouble=dice.choice([None] * 4 + [Trouble(setbacks=[setback])]),
    )


def some_world(db, dice):
    """Fill the queue, and return a world for it."""
    for id in PROJECTS:
        save_project(db, id, dice)
    kinds, frozen = [some_kind(dice) for _ in range(dice.randint(1, 4))], []
    shapes = [some_shape(dice, kinds) for _ in range(24)]
    for id in range(1, 27):
        save(db, id, shape := dice.choice(shapes), ago(minutes=dice.choice(MINUTES)))
        if shape.frozen_on:
            frozen.append(on(id, declared(1), frozen=True, for_memory=dice.random() < 0.5))
    limited = Account(id="codex", usage_limit={"retry_time": to_timestamp(ago(minutes=1))})
    return a_world(
        *(some_machine(dice, n, frozen * (n == "a")) for n in "abc"[: dice.randint(1, 3)]),
        gated=dice.random() < 0.8,
        projects=projects_in(db),
        workspace_limits={"narrow": 1},
        accounts=dice.choice([{}, {"codex": limited}]),
        awaiting_desktop=18,
    )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_groups_decide_as_reading_every_lane_does(db, seed):
    dice, unread = random.Random(seed), 0
    for _ in range(100):
        with undone(db):
            world, queue = some_world(db, dice), lanes.queue(db)
            every = {lane.shape: lane for lane in lanes.all_lanes(db)}

            plain, quick = plan(every, world), plan(queue.lanes, world, groups=queue.groups)

            assert (quick.starts, quick.desktop_askers) == (plain.starts, plain.desktop_askers)
            assert quick.waits.items() <= plain.waits.items()
            waits = dict(quick.waits)
            for band, wait in quick.waiting_bands:
                for key in lanes.without_code(db, band, NO_CODE):
                    shape = Shape.from_key(key)
                    waits[shape] = replace(wait, reason=plain.waits[shape].reason)
            assert waits == plain.waits
            unread += len(waits) - len(quick.waits)
            told = plan(queue.lanes, world, every, queue.groups)
            assert told.waits == plan(every, world, every).waits
    assert unread > 200


def test_a_rank_divides_the_tasks_of_any_shape_by_age():
    shapes = [Shape(priority=priority) for priority in PRIORITIES] + [Shape(pause_ran_out=True)]
    waiters = [Waiter(id, ago(minutes=minutes)) for id in (1, 2) for minutes in set(MINUTES)]
    for ahead, other, shape in itertools.product(waiters, shapes, shapes):
        limit = rank(other, ahead, NOW)
        last = last_within(limit, shape, NOW)
        for waiter in waiters:
            within = (waiter.queue_time, waiter.task_id) <= (last.queue_time, last.task_id)
            assert within == (rank(shape, waiter, NOW) <= limit)


def assert_lanes_match_the_tasks(db):
    rows = db.exec_driver_sql(
        "SELECT lane, queue_time, id, wait_code FROM tasks WHERE lane NOTNULL ORDER BY 1, 2, 3"
    ).all()
    members = {key: list(group) for key, group in itertools.groupby(rows, lambda row: row.lane)}
    stored, projects, groups = db.exec_driver_sql("SELECT * FROM lanes").all(), projects_in(db), {}
    assert {lane.key for lane in stored} == members.keys()
    for lane in stored:
        shape, head = Shape.from_key(lane.key), members[lane.key][0]
        assert (lane.head_time, lane.head_id) == (head.queue_time, head.id)
        assert (str(lane.project), lane.booking) == (shape.project, shape.booking)
        assert not lane.wait_code or {row.wait_code for row in members[lane.key]} == {
            lane.wait_code
        }
        project = projects[shape.project]
        terms = project.needs if project.max_running is None else shape.project
        groups[lane.key] = lane.lane_group, (replace(shape, project="", booking=0), terms)
    pairs = set(groups.values())
    assert len(pairs) == len(dict(pairs)) == len({expected for _, expected in pairs})


def test_the_lanes_follow_every_kind_of_write(db):
    dice, ids = random.Random(0), []
    kinds = [Shape(), Shape(heavy=True)]
    shapes = [some_shape(dice, kinds) for _ in range(8)]
    for id in PROJECTS:
        save_project(db, id, dice)
    for new_id in range(1, 400):
        shape, since = dice.choice(shapes), ago(minutes=dice.choice(MINUTES))
        match dice.randrange(8) if ids else 0:
            case 0 | 1:
                save(db, new_id, shape, since)
                ids.append(new_id)
            case 2 | 3:
                place, code = dice.choice([shape, None]), dice.randrange(3)
                save(db, dice.choice(ids), place, since, new=False, wait_code=code)
            case 4:
                db.exec_driver_sql("DELETE FROM tasks WHERE id = ?", (ids.pop(0),))
            case 5:
                lanes.set_wait_code(db, shape.key, dice.randint(1, 2), NOW)
            case 6:
                lanes.move(db, "a/", shape, replace(shape, booking=GIB))
            case 7:
                save_project(db, shape.project, dice)
        assert_lanes_match_the_tasks(db)


def test_a_queue_from_before_the_table_of_lanes_is_indexed(tmp_path):
    path = database_at("20270101T0900_turns", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as old, old:
        for id, terms in enumerate([{}, {}, {"max_running": 0}, {"file_needs": ["gpu"]}], start=1):
            record = Project(**terms).SerializeToString()
            old.execute("INSERT INTO projects VALUES (?, '', ?, ?)", (id, f"/{id}", record))
            old.executemany(
                "INSERT INTO tasks (lane, queue_time, project, state, record, wait_code, priority,"
                " workspace, agent, hidden, board_column)"
                " VALUES (?, ?, ?, 0, x'', 0, 0, '', '', 0, 0)",
                [(declared(id, project=str(id)).key, time, id) for time in (2, 1, 3)],
            )
    migrate(path, MIGRATIONS)
    with create_engine(f"sqlite:///{path}", poolclass=NullPool).connect() as db:
        assert_lanes_match_the_tasks(db)
        assert len(lanes.queue(db).shapes) == 3


@pytest.mark.parametrize(
    "machine",
    [a_machine(on(900), slots=1), a_machine(on(900, declared(8)))],
    ids=["no slot", "no memory"],
)
def test_a_varied_queue_is_judged_only_a_few_times(db, machine):
    for id in range(1, 201):
        workspaces.save_project(db, Project(directory=f"/{id}", file_needs=["gpu"]))
        save(db, id, declared(12 - id / 17, project=str(id), memory_limit=(12 + id) * GIB))
    world = a_world(replace(machine, capabilities={"gpu"}), projects=projects_in(db))
    queue = lanes.queue(db)

    decided = plan(queue.lanes, world, groups=queue.groups)

    assert len(decided.starts) + len(decided.waits) <= 5
    bands = [lanes.without_code(db, band, NO_CODE) for band, _ in decided.waiting_bands]
    assert len(decided.starts) + sum(map(len, bands)) == 200


async def test_each_task_of_a_varied_queue_has_its_own_code_and_reason(rig):
    await rig.start(gated=True, slots=2)
    await rig.sample()
    await rig.until((await rig.create(memory_bytes=8 * GIB)).id, "STARTING")
    for number, size in enumerate([5, 6, 1, 2, 20, 21]):
        await rig.create(memory_bytes=size * GIB, directory=f"/project-{number}")

    async def announced():
        events = await rig.events(kinds=[TASK_EVENT_KIND_WAITING])
        codes = {event.task.id: event.task.wait_code for event in events}
        return [task_pb2.WaitCode.Name(codes[id]).removeprefix("WAIT_CODE_") for id in "234567"]

    assert await announced() == ["NO_MEMORY"] * 2 + ["RESERVED"] * 2 + ["TOO_LARGE"] * 2
    assert (await rig.get("3")).wait_reason.startswith("it books 6 GiB of memory")

    await rig.create(skip_queue=True, memory_bytes=MIB)
    await rig.create(memory_bytes=MIB)
    assert await announced() == ["NO_SLOT"] * 4 + ["TOO_LARGE"] * 2


async def test_an_absurd_peak_stops_no_pass(rig):
    await rig.start(slots=1)
    for directory in ("/a", "/b", "/b", "/a"):
        await rig.create(directory=directory)
    await rig.runner.end("1", peak_memory_bytes=2**63 - 1)
    await rig.runner.end("2", peak_memory_bytes=2**63 - 1)
    await rig.until("3", "STARTING")
