"""Which tasks a bulk action selects, and in which order."""

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_scheduler.operations import selection
from tests.support.checks import refused

URGENT = task_pb2.PRIORITY_URGENT


async def select(rig, action, **fields):
    request = pb.SelectTasksRequest(action=f"TASK_ACTION_{action}", **fields)
    return " ".join((await rig.api.SelectTasks(request)).ids)


async def test_each_action_selects_the_tasks_that_it_applies_to_in_its_own_order(rig, monkeypatch):
    monkeypatch.setattr(selection, "_READ_AT_ONCE", 2)
    await rig.start(slots=1)
    await rig.create()
    await rig.runner.end("1")
    await rig.create()  # 2 runs.
    await rig.create()  # 3 is queued.
    for change in (rig.pause, rig.cancel):  # 4 and 5 are paused, and 6 and 7 are cancelled.
        await change((await rig.create()).id)
        await change((await rig.create(priority=URGENT)).id)
    await rig.archive((await rig.create()).id)
    await rig.create(agent="codex")
    before = await rig.states()
    paused, queued = ["TASK_STATE_PAUSED"], ["TASK_STATE_QUEUED"]

    assert await select(rig, "CANCEL", filter={}) == "3 9 2 4 5"
    assert await select(rig, "CANCEL", filter={"agent": "codex"}) == "9"
    assert await select(rig, "CANCEL", filter={"states": ["TASK_STATE_SUCCEEDED"]}) == ""
    assert await select(rig, "PAUSE", filter={}) == "3 9 2"
    assert await select(rig, "PAUSE", filter={"states": paused}) == "4 5"
    assert await select(rig, "RESUME", filter={}) == "5 4"
    assert await select(rig, "RETRY", filter={}) == "7 6"
    assert await select(rig, "ARCHIVE", filter={}) == "1 6 7"
    assert await select(rig, "ARCHIVE", filter={"states": paused + queued}) == "3 9 4 5"
    assert await select(rig, "CANCEL", ids=["8", "2", "9", "3", "2"]) == "9 3 8 2"
    assert await select(rig, "SET_PRIORITY", ids=["4", "3", "5"]) == "5 4 3"
    assert await rig.states() == before


async def test_a_chain_is_pushed_from_its_start_and_deleted_from_its_end(rig):
    await rig.start(slots=0)
    for _ in range(3):
        await rig.create()
    await rig.edit("1", after=["3"])
    await rig.edit("2", after=["1"])
    with refused("FAILED_PRECONDITION", "needed by task 1"):
        await rig.api.DeleteTask(pb.DeleteTaskRequest(id="3"))

    assert await select(rig, "OPEN_PULL_REQUEST", ids=["1", "2", "3"]) == "3 1 2"
    assert await select(rig, "DELETE", ids=["3", "1", "2"]) == "2 1 3"
    for id in "213":
        await rig.api.DeleteTask(pb.DeleteTaskRequest(id=id))
    assert await rig.states() == []


@pytest.mark.parametrize(
    ("action", "fields", "status", "words"),
    [
        ("UNSPECIFIED", {"filter": {}}, "INVALID_ARGUMENT", "action is not set"),
        ("CANCEL", {}, "INVALID_ARGUMENT", "either ids or a filter"),
        ("CANCEL", {"ids": ["1"], "filter": {}}, "INVALID_ARGUMENT", "either ids or a filter"),
        ("DELETE", {"filter": {}}, "INVALID_ARGUMENT", "takes no filter"),
        ("CANCEL", {"ids": ["1", "9"]}, "NOT_FOUND", "9"),
        ("CANCEL", {"filter": {"workspace": "nope"}}, "NOT_FOUND", "nope"),
        ("CANCEL", {"ids": ["1", "2", "3"]}, "INVALID_ARGUMENT", "the most at once is 2"),
        ("CANCEL", {"filter": {}}, "INVALID_ARGUMENT", "the most at once is 2"),
    ],
)
async def test_a_bad_selection_is_refused(rig, monkeypatch, action, fields, status, words):
    monkeypatch.setattr(selection, "MAX_SELECTED", 2)
    await rig.start(slots=0)
    for _ in range(3):
        await rig.create()
    with refused(status, words):
        await select(rig, action, **fields)


async def test_tasks_are_listed_by_id(rig):
    await rig.start(slots=0)
    for _ in range(3):
        await rig.create()

    page = await rig.api.ListTasks(pb.ListTasksRequest(ids=["3", "1", "9"]))

    assert ([task.id for task in page.tasks], page.total_size) == (["1", "3"], 2)
    for fields in ({"ids": ["1"] * 1001}, {"ids": ["1"], "by_rank": True}):
        with refused("INVALID_ARGUMENT", "at most 1,000 ids"):
            await rig.api.ListTasks(pb.ListTasksRequest(**fields))
