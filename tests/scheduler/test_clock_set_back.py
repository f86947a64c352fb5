"""A clock that is set back adds nothing to the waits that the scheduler itself began."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.times import to_timestamp

DAY = timedelta(days=1)
CRASH = {"failure_code": task_pb2.FAILURE_CODE_CRASHED, "model_answered": True}


async def set_back(rig, clock):
    clock.advance(-DAY, asleep=True)
    await rig.create(needs=["gpu"])  # Any change makes the scheduler check the clock.


@pytest.mark.parametrize("while_down", [False, True])
async def test_a_retry_comes(rig, clock, while_down):
    await rig.start()
    await rig.create(max_retries=1)
    await rig.runner.end("1", "FAILED")
    assert (await rig.get("1")).wait_code == task_pb2.WAIT_CODE_BACKOFF

    if while_down:
        clock.advance(-DAY, asleep=True)
        await rig.restart_scheduler()
        await rig.runner.connect()
    else:
        await set_back(rig, clock)

    await rig.runner.assigned("1", 2)


async def test_an_agent_that_had_crashed_is_restarted(rig, clock):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1", "FAILED", **CRASH)

    await set_back(rig, clock)

    await rig.runner.assigned("1", 2)


async def test_an_agent_that_crashes_afterwards_waits_for_one_gap(rig, clock):
    await rig.start()
    await rig.begin()
    await set_back(rig, clock)

    await rig.runner.end("1", "FAILED", **CRASH)

    assert (await rig.get("1")).wait_reason.startswith("its restart comes in 1m")


async def test_a_log_in_is_tried_again(rig, clock):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1", "LOGGED_OUT")

    await set_back(rig, clock)

    await rig.runner.assigned("1", 2)


async def test_a_teardown_is_tried_again(rig, clock):
    await rig.in_a_repository()
    await rig.finish("a")
    await rig.archive("1")
    await rig.runner.do("1", "TEARDOWN", problem="It is locked.")
    await rig.once("1", lambda task: task.teardown.problem)

    await set_back(rig, clock)

    await rig.runner.do("1", "TEARDOWN")
    await rig.once("1", lambda task: not task.HasField("teardown"))


async def test_a_time_that_a_person_chose_stays(rig, clock):
    await rig.start()
    chosen = to_timestamp(clock.now() + timedelta(minutes=1))
    await rig.create(earliest_start_time=chosen)

    await set_back(rig, clock)

    task = await rig.get("1")
    assert (task.wait_code, task.earliest_start_time) == (task_pb2.WAIT_CODE_START_TIME, chosen)
