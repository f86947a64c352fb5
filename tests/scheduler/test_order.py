"""Priorities, dependencies, start times and retries, as a client sees them."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss_common.times import to_timestamp
from tests.support.checks import eventually, refused


async def test_a_new_priority_re_ranks_a_waiting_task_at_once(rig):
    await rig.start(slots=1)
    for _ in range(3):
        await rig.create()
    await rig.edit("3", priority=task_pb2.PRIORITY_URGENT)
    await rig.runner.end("1")
    assert await rig.states() == ["SUCCEEDED", "QUEUED", "STARTING"]


async def test_the_front_of_the_queue_is_listed_by_rank_with_the_held_last(rig):
    await rig.start(slots=1)
    urgent = {"priority": task_pb2.PRIORITY_URGENT}
    for fields in ({}, {"after": ["1"]}, {"needs": ["gpu"], **urgent}, {}, urgent):
        await rig.create(**fields)
    page = await rig.api.ListTasks(ListTasksRequest(by_rank=True))
    assert ([task.id for task in page.tasks], page.total_size) == (["5", "4", "3", "2"], 4)
    for skip, rest in ((1, ["4", "3"]), (3, ["2"]), (4, [])):
        page = await rig.api.ListTasks(ListTasksRequest(by_rank=True, skip=skip, page_size=2))
        assert [task.id for task in page.tasks] == rest
    for fields in ({"skip": 1}, {"skip": -1, "by_rank": True}):
        with refused("INVALID_ARGUMENT", "skip"):
            await rig.api.ListTasks(ListTasksRequest(**fields))


async def test_a_task_outwaits_a_failed_dependency_until_its_retry_succeeds(rig):
    await rig.start()
    await rig.create()
    await rig.create()
    assert (await rig.create(after=["1", "2"])).wait_reason == "it runs after tasks 1 and 2"

    await rig.runner.end("1")
    await rig.runner.end("2", "FAILED", exit_code=1)
    assert "task 2, which failed" in (await rig.until("3", "DEPENDENCY_FAILED")).wait_reason

    retried = await rig.retry("2")
    assert (retried.run_count, retried.HasField("exit_code")) == (2, False)
    await rig.until("3", "DEPENDENCY")
    await eventually(lambda: len(rig.runner.assignments) == 3)
    await rig.runner.end("2")
    assert await rig.states() == ["SUCCEEDED", "SUCCEEDED", "STARTING"]


@pytest.mark.parametrize("id", ["2", "99", "nope", ""])
async def test_an_unknown_dependency_is_refused(rig, id):
    await rig.start()
    await rig.create()
    with refused("INVALID_ARGUMENT", f'no task "{id}"'):
        await rig.create(after=[id])
    assert (await rig.create()).id == "2"


async def test_one_end_releases_one_waiter_even_if_it_is_reported_again_after_a_crash(rig):
    await rig.start(slots=4)
    await rig.create()
    await rig.create(after_any=True)
    await rig.create(after_any=True, priority=task_pb2.PRIORITY_URGENT)
    await rig.cancel((await rig.create(after=["2"])).id)  # It never ran, so it releases nobody.
    assert (await rig.states())[1:3] == ["QUEUED", "QUEUED"]

    await rig.runner.end("1", "FAILED")
    runs = [await rig.runner.run_of(id) for id in "13"]
    await rig.restart_scheduler()
    await rig.runner.connect(slots=4, runs=runs)
    await rig.runner.end("1", "FAILED")

    assert await rig.states() == ["FAILED", "QUEUED", "STARTING", "CANCELLED"]
    assert (await rig.get("3")).released_by == "1"


async def test_two_ends_in_one_commit_release_two_waiters(rig):
    await rig.start(slots=4)
    for after_any in (False, False, True, True, True):
        await rig.create(after_any=after_any)
    await rig.runner.end_together("1", "2")
    assert (await rig.states())[2:] == ["STARTING", "STARTING", "QUEUED"]


async def test_a_start_time_holds_a_task_and_keeps_the_machine_awake(rig, clock):
    await rig.start()
    assert rig.runner.tasks_waiting is False
    task = await rig.create(earliest_start_time=to_timestamp(clock.now() + timedelta(hours=2)))
    assert task.wait_reason == "its time comes in 2h"
    await eventually(lambda: rig.runner.tasks_waiting)

    clock.advance(7199)
    assert (await rig.get("1")).wait_reason == "its time comes in 1s"
    clock.advance(1)
    await rig.until("1", "STARTING")
    await eventually(lambda: not rig.runner.tasks_waiting)


async def test_a_task_that_is_days_away_lets_the_machine_sleep_until_the_day_before(rig, clock):
    await rig.start()
    await rig.create(earliest_start_time=to_timestamp(clock.now() + timedelta(days=3)))
    # Any message about the first task has arrived by now.
    await rig.runner.end((await rig.create()).id)
    assert rig.runner.tasks_waiting is False
    clock.advance(timedelta(days=2))
    await eventually(lambda: rig.runner.tasks_waiting)


async def test_retries_back_off_and_then_run_out(rig, clock):
    await rig.start()
    await rig.create(max_retries=2)
    await rig.create(after=["1"])
    for number, seconds in ((1, 10), (2, 20)):
        await rig.runner.end("1", "FAILED", reason="It broke.")
        reason = f"retry {number} of 2 comes in {seconds}s: It broke"
        assert (await rig.get("1")).wait_reason == reason
        assert (await rig.get("2")).wait_code == task_pb2.WAIT_CODE_DEPENDENCY
        clock.advance(seconds)
        await eventually(lambda number=number: len(rig.runner.assignments) > number)
    await rig.runner.end("1", "FAILED", failure_code=task_pb2.FAILURE_CODE_TIMED_OUT)

    task = await rig.get("1")
    assert (task.state, task.run_count) == (task_pb2.TASK_STATE_FAILED, 3)
    assert task.failure_code == task_pb2.FAILURE_CODE_TIMED_OUT


async def test_a_retry_meets_the_limits_even_if_the_first_run_skipped_them(rig):
    await rig.start(slots=0)
    await rig.create(skip_queue=True)
    await rig.runner.end("1", "FAILED")
    assert (await rig.retry("1")).wait_code == task_pb2.WAIT_CODE_NO_SLOT
    with refused("FAILED_PRECONDITION", "is queued"):
        await rig.retry("1")


async def test_the_gap_between_heavy_starts_outlasts_a_restart(rig, clock):
    await rig.start()
    await rig.create(heavy=True)
    await rig.runner.end("1")
    await rig.restart_scheduler()
    await rig.runner.connect()
    clock.advance(60)
    assert "keeps 5m between heavy starts: 4m left" in (await rig.create(heavy=True)).wait_reason
    clock.advance(240)
    await rig.until("2", "STARTING")


async def test_an_edit_changes_what_runs_and_keeps_the_rest(rig):
    await rig.start()
    await rig.create(needs=["gpu"], env={"KEY": "kept"}, prompt="x" * 5000)
    await rig.edit("1", title="Renamed")
    assert (await rig.edit("1", needs=[], directory="/b")).state == task_pb2.TASK_STATE_STARTING
    await rig.runner.run_of("1")
    sent = rig.runner.assignments[0].task
    assert (sent.title, sent.directory, sent.env["KEY"]) == ("Renamed", "/b", "kept")
    assert len(sent.prompt) == 5000


async def test_an_edit_that_changes_nothing_makes_no_event(rig):
    await rig.start(slots=0)
    await rig.create(prompt="same")
    before = await rig.events()
    await rig.edit("1", prompt="same", priority=task_pb2.PRIORITY_NORMAL)
    assert await rig.events() == before


@pytest.mark.parametrize(
    ("id", "fields", "status", "words"),
    [
        ("1", {"prompt": "other"}, "FAILED_PRECONDITION", "is starting, so its prompt"),
        ("2", {"prompt": ""}, "INVALID_ARGUMENT", "empty"),
        ("2", {"after": ["3"]}, "INVALID_ARGUMENT", "task 2 after task 3 after task 2"),
        ("2", {"max_retries": -1}, "INVALID_ARGUMENT", "number of retries"),
        ("2", {"memory_bytes": -1}, "INVALID_ARGUMENT", "memory_bytes"),
        ("2", {"timeout": {"seconds": -1}}, "INVALID_ARGUMENT", "timeout"),
        ("2", {"needs": ["two words"]}, "INVALID_ARGUMENT", "needs"),
        ("2", {"workspace": "defualt"}, "INVALID_ARGUMENT", 'did you mean "default"'),
        ("2", {"earliest_start_time": {"seconds": 1 << 40}}, "INVALID_ARGUMENT", "unit"),
    ],
)
async def test_a_bad_edit_changes_nothing(rig, id, fields, status, words):
    await rig.start(slots=1)
    await rig.create()
    await rig.create()
    await rig.create(after=["2"])
    before = await rig.get(id)
    with refused(status, words):
        await rig.edit(id, **fields)
    assert await rig.get(id) == before


async def test_a_command_that_is_made_an_agents_task_loses_its_full_access(rig):
    await rig.start(slots=0)
    await rig.create()
    assert (await rig.edit("1", agent="codex")).access == task_pb2.ACCESS_EDIT
