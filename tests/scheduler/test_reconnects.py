"""How the scheduler handles a runner that reconnects."""

import pytest

from tests.scheduler.conftest import Puppet
from tests.support.checks import eventually


@pytest.fixture
async def run(rig):
    """Task 1 is placed, task 2 waits, and the scheduler has just been restarted."""
    await rig.start(slots=1)
    await rig.create()
    await rig.create()
    run = await rig.runner.run_of("1")
    await rig.restart_scheduler()
    return run


async def test_tasks_are_taken_and_say_why_they_wait_while_the_runner_is_away(rig, run):
    assert "runner of laptop is not connected" in (await rig.create()).wait_reason


async def test_a_run_that_the_runner_holds_is_not_sent_again(rig, run):
    await rig.runner.connect(slots=1, runs=[run])
    await rig.runner.end("1")
    await rig.runner.run_of("2")
    assert [assignment.task.id for assignment in rig.runner.assignments] == ["1", "2"]


async def test_a_run_that_never_arrived_is_sent_again(rig, run):
    await rig.runner.connect(slots=1)
    await eventually(lambda: [assignment.run for assignment in rig.runner.assignments] == [run] * 2)


async def test_after_a_reboot_a_missing_run_may_have_begun_so_it_fails(rig, run):
    await rig.runner.connect(slots=1, boot_id="boot-2")
    assert "laptop restarted" in (await rig.get("1")).end_reason
    assert await rig.states() == ["FAILED", "STARTING"]


async def test_a_run_that_began_and_is_missing_is_never_started_again(rig, run):
    await rig.runner.connect(slots=1, runs=[run])
    await rig.runner.report("1", "RUNNING")
    await rig.until("1", "RUNNING")
    rig.runner.disconnect()
    await rig.runner.connect(slots=1)
    assert await rig.states() == ["FAILED", "STARTING"]


async def test_a_cancel_reaches_a_runner_that_was_away(rig, run):
    assert (await rig.cancel("1")).HasField("cancel_time")
    await rig.runner.connect(slots=1, runs=[run])
    await eventually(lambda: rig.runner.stops == [run])


async def test_a_leaving_runner_gives_back_what_it_did_not_start(rig, run):
    await rig.runner.connect(slots=1, runs=[run])
    await rig.runner.leave(runs=[])
    await rig.until("1", "QUEUED")
    task = await rig.until("1", "NO_MACHINE")
    assert (task.run_count, task.machine) == (0, "")


async def test_a_renamed_machine_keeps_its_runs(rig, host, run):
    renamed = Puppet(host, "attic")
    renamed.assignments, rig.runner = rig.runner.assignments, renamed
    await renamed.connect(slots=1, runs=[run])
    assert (await rig.get("2")).wait_reason == "attic is full: 1 of 1 slots in use"
    await renamed.end("1")
    assert await rig.states() == ["SUCCEEDED", "STARTING"]
