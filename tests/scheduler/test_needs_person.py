"""The lists that must not hide a task: what needs a person, and what is at work on the board."""

import contextlib
import shutil
import sqlite3

import pytest
from sqlalchemy import NullPool, create_engine

from shiftboss.scheduler.v1 import board_pb2, review_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss_common.db.schema import migrate
from shiftboss_common.db.storage import open_database
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store import tasks
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.model_repo import ModelRepo
from tests.support.checks import refused

NEEDY = ListTasksRequest(needs_person=True)


async def needy(rig):
    page = await rig.api.ListTasks(NEEDY)
    assert page.total_size == len(page.tasks)
    return [task.id for task in page.tasks]


async def test_a_paused_request_and_a_task_that_cannot_start_need_a_person(rig):
    await rig.start(slots=4)
    await rig.begin()
    await rig.runner.end("1", "SUSPENDED", approval=Approval(id="a", command="make"))
    await rig.until("1", "NEEDS_INPUT")
    assert (await rig.pause("1")).state == task_pb2.TASK_STATE_PAUSED
    for fields in ({"column": "COLUMN_LATER"}, {"after": ["2"]}, {"needs": ["gpu"]}, {}):
        await rig.create(**fields)
    assert await needy(rig) == ["1", "4"]

    await rig.cancel("2")
    await rig.runner.end("5", "FAILED")
    assert await needy(rig) == ["1", "3", "4", "5"]

    await rig.approve("1", "a")
    await rig.retry("2")
    await rig.archive("5")
    assert await needy(rig) == ["4"]
    with refused("INVALID_ARGUMENT", "needs_person"):
        await rig.api.ListTasks(ListTasksRequest(needs_person=True, by_rank=True))


async def test_work_needs_a_person_once_and_not_while_it_is_in_the_merge_queue(rig):
    await rig.in_a_repository()
    await rig.finish("a")
    await rig.begin()
    await rig.runner.end("2", "FAILED", branch_status=branch_status("2", "b"))
    assert await needy(rig) == ["1", "2"]

    queueing = rig.reviews.BatchMergeTasks(review_pb2.BatchMergeTasksRequest(ids=["1"]))
    await ModelRepo(rig).answer(await rig.runner.take_op("1", "PREVIEW_MERGE"))
    await queueing
    assert await needy(rig) == ["2"]


def database_at(revision, tmp_path):
    earlier, path = tmp_path / "migrations", tmp_path / "scheduler.db"
    earlier.mkdir()
    for file in MIGRATIONS.glob("*.py"):
        if file.stem <= revision:
            shutil.copy(file, earlier)
    migrate(path, earlier)
    return path


async def test_a_request_that_was_paused_before_the_upgrade_is_found(tmp_path):
    path = database_at("20261225T1400_desktop_claims", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for id, request in enumerate((None, Approval(id="a")), start=1):
            task = task_pb2.Task(id=str(id), state="TASK_STATE_PAUSED", pending_approval=request)
            db.execute(
                "INSERT INTO tasks (id, state, record, wait_code, queue_time, priority, workspace,"
                " project, agent) VALUES (?, ?, ?, 0, 0, 0, '', '', '')",
                (id, task.state, task.SerializeToString()),
            )
    async with open_database(path, MIGRATIONS) as database:
        found = await database.read(lambda db: tasks.page(db, NEEDY, past=None, size=9))
    assert [stored.task.id for stored in found] == ["2"]


async def test_an_orchestrator_that_was_paused_with_a_request_before_the_upgrade_is_found(tmp_path):
    path = database_at("20261231T2340_merges", tmp_path)
    asking = {"orchestrator": True, "pending_approval": Approval(id="a")}
    stored = ({"orchestrator": True}, asking, asking | {"cancel_time": {"seconds": 1}})
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for id, fields in enumerate(stored, start=1):
            task = task_pb2.Task(id=str(id), state="TASK_STATE_PAUSED", **fields)
            db.execute(
                "INSERT INTO tasks (id, state, record, wait_code, queue_time, priority, workspace,"
                " project, agent, hidden, board_column)"
                " VALUES (?, ?, ?, 0, 0, 0, '', '', '', 1, 0)",
                (id, task.state, task.SerializeToString()),
            )
    async with open_database(path, MIGRATIONS) as database:
        found = await database.read(lambda db: tasks.page(db, NEEDY, past=None, size=9))
    assert [stored.task.id for stored in found] == ["2"]


@pytest.mark.parametrize("states", [[], ["QUEUED"], ["FAILED"], ["SUCCEEDED", "CANCELLED"]])
def test_finding_who_needs_a_person_reads_no_other_task(tmp_path, states):
    migrate(path := tmp_path / "scheduler.db", MIGRATIONS)
    request = ListTasksRequest(needs_person=True, states=[f"TASK_STATE_{it}" for it in states])
    engine, steps = create_engine(f"sqlite:///{path}", poolclass=NullPool), []
    with engine.begin() as db:
        db.exec_driver_sql(
            "INSERT INTO tasks (state, record, wait_code, queue_time, priority, workspace, project,"
            " agent, hidden, board_column) VALUES (?, x'', 0, 0, 0, '', '', '', 0, 0)",
            [(task_pb2.TASK_STATE_QUEUED,), (task_pb2.TASK_STATE_SUCCEEDED,)] * 1000,
        )
        db.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert (tasks.count(db, request), tasks.page(db, request, past=None, size=9)) == (0, [])
    assert 0 < len(steps) < 1000


async def test_unfinished_cards_come_first_on_every_page(rig):
    await rig.start(slots=5)
    for _ in range(5):
        await rig.create()
    for id in "245":
        await rig.runner.end(id, "FAILED")

    for size in range(1, 7):
        request = board_pb2.ListCardsRequest(
            unfinished_first=True, newest_first=True, page_size=size
        )
        found = list((page := await rig.board.ListCards(request)).cards)
        while page.next_page_token:
            request.page_token = page.next_page_token
            found += (page := await rig.board.ListCards(request)).cards
        assert [card.task for card in found] == [*"31542"]
