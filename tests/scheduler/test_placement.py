"""Placing tasks on several machines."""

import asyncio
from collections import Counter

import pytest

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.scheduler.v1 import review_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.contracts.protocol import REVISION
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.conftest import Puppet
from tests.scheduler.fleet_steps import (
    begin_on,
    drain,
    passing,
    queue,
    two_machines,
    undrain,
    vanish,
)
from tests.support.checks import refused

SET_UP_FAILED = {"failure_code": task_pb2.FAILURE_CODE_SET_UP_FAILED, "reason": "No npm."}


async def test_a_batch_is_sent_once_and_spreads_by_headroom(rig):
    await two_machines(rig, home_slots=4, slots=8)
    entries = [{"task": {"prompt": "go", "agent": "codex", "directory": "/a"}}] * 6
    request = scheduler_pb2.BatchCreateTasksRequest(entries=entries)

    batch, _ = await asyncio.gather(rig.api.BatchCreateTasks(request), rig.runner.do("1", "SEND"))

    assert Counter(outcome.machine for outcome in batch.outcomes) == {"laptop": 2, "mini": 4}
    assert "most headroom of 2 machines" in batch.outcomes[1].reason
    assert not rig.runner.ops


async def test_a_machine_elsewhere_gets_the_depot_and_not_the_submitters_path(rig):
    mini = await two_machines(rig)
    task = await queue(rig, submitter_path="/home/bin")

    given = await mini.assigned(task.id, 1)

    assert given.depot.key and given.depot.fetch and not given.depot.at_home
    assert not given.task.submitter_path


async def test_one_machine_alone_uses_no_depot(rig):
    await rig.in_a_repository()
    task = await rig.create(agent="codex")
    assert not (await rig.runner.assigned(task.id, 1)).HasField("depot")


async def test_tasks_queued_before_a_machine_joined_are_sent_then(rig):
    await rig.in_a_repository(slots=0)
    task = await rig.create(agent="codex")
    mini = await rig.join("mini")
    assert "on its way" in (await rig.until(task.id, "SENDING")).wait_reason

    await rig.runner.do(task.id, "SEND")

    assert await mini.run_of(task.id)


async def test_a_waiting_task_gives_each_machines_reason(rig):
    await two_machines(rig, installed_agents=[])
    await rig.join("rented")
    await drain(rig, "rented")
    await vanish(rig, await rig.join("air", sleeps=True), "air")

    task = await queue(rig)

    assert task.wait_code == task_pb2.WAIT_CODE_NO_SLOT
    assert set(task.wait_reason.split("; ")) == {
        "laptop is full: 0 of 0 slots in use",
        "mini does not have codex",
        "rented is drained",
        "air is asleep",
    }
    await undrain(rig, "rented")
    assert (await rig.get(task.id)).machine == "rented"


async def test_a_dry_run_leaves_no_slot_taken(rig):
    await rig.start(slots=1)
    task = {"prompt": "true", "agent": "shell", "directory": "/a"}
    request = scheduler_pb2.BatchCreateTasksRequest(
        defaults=task, entries=[{}, {}], validate_only=True
    )

    dry_run = await rig.api.BatchCreateTasks(request)

    assert [outcome.machine for outcome in dry_run.outcomes] == ["laptop", ""]
    assert (await rig.create()).machine == "laptop"


async def test_nothing_is_placed_on_a_stale_reading(rig):
    await rig.start(gated=True, slots=0)
    rig.runner.findings.repository, rig.runner.findings.current_branch = True, "main"
    await rig.join("mini")
    await rig.sample("mini")
    rig.clock.advance(61)

    task = await queue(rig)

    await rig.once(task.id, lambda task: "mini has not reported its load for" in task.wait_reason)
    await rig.sample("mini")
    assert (await rig.until(task.id, "STARTING")).machine == "mini"


@pytest.mark.parametrize("fields", [{}, {"agent": "codex", "checkout": CHECKOUT_IN_PLACE}])
async def test_a_directory_that_cannot_travel_stays_unless_another_machine_is_named(rig, fields):
    await two_machines(rig)

    stays = await rig.create(**fields)
    named = await rig.create(**fields, pinned_machine="mini")
    from_there = await rig.create(**fields, origin_machine="mini")

    assert stays.wait_reason.endswith("it can run only on laptop")
    assert (named.machine, named.origin_machine, from_there.machine) == ("mini",) * 3
    assert named.project == from_there.project != stays.project


async def test_an_agent_that_only_another_machine_has_is_accepted(rig):
    await rig.in_a_repository()
    await rig.join("mini", agents=["helper"], installed_agents=["helper"])

    assert (await queue(rig, agent="helper")).machine == "mini"
    with refused("INVALID_ARGUMENT", "no agent"):
        await rig.create(agent="helper", checkout=CHECKOUT_IN_PLACE)


async def test_code_that_cannot_be_sent_keeps_its_task_at_home(rig):
    await two_machines(rig, home_slots=1)

    task, _ = await asyncio.gather(
        rig.create(agent="codex"), rig.runner.do("1", "SEND", problem="It uses LFS.")
    )

    assert (task.machine, task.travel_problem) == ("laptop", "It uses LFS.")
    assert not (await rig.runner.assigned("1", 1)).HasField("depot")


async def test_a_failed_set_up_is_tried_on_one_other_machine(rig):
    mini = await two_machines(rig, capabilities=["gpu"])
    task = await queue(rig, needs=["gpu"])
    second = await rig.join("second", capabilities=["gpu"])
    await rig.join("third", capabilities=["gpu"], slots=0)

    await mini.end(task.id, "FAILED", **SET_UP_FAILED)
    await second.end(task.id, "FAILED", **SET_UP_FAILED)

    failed = await rig.until(task.id, "FAILED")
    assert (failed.run_count, dict(failed.passed_over_machines)) == (2, {"mini": "No npm."})


async def test_content_that_does_not_arrive_sends_the_task_home(rig):
    mini = await two_machines(rig)
    task = await queue(rig)

    await mini.end(task.id, "FAILED", cannot_travel=True, **SET_UP_FAILED)

    assert (await rig.get(task.id)).wait_reason.endswith("it can run only on laptop")


async def test_returned_work_is_fetched_home_and_released_on_archiving(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)

    await mini.end(id, branch_status=branch_status(id, "a"), returned=True)

    assert (await rig.runner.do(id, "FETCH")).depot.at_home
    await rig.archive(id)
    assert (await rig.runner.take_op(id, "TEARDOWN")).depot.fetch
    assert await mini.take_op(id, "RELEASE")


async def test_work_that_has_not_come_back_is_not_merged(rig):
    mini = await two_machines(rig)
    id = await begin_on(rig, mini)
    await mini.end(id, branch_status=branch_status(id, "a"))
    await mini.do(id, "SEND", problem="The disk is full.")

    with refused("FAILED_PRECONDITION", "still on mini"):
        await rig.reviews.MergeTask(review_pb2.MergeTaskRequest(id=id))
    async with passing(rig.clock):
        await mini.do(id, "SEND")
    assert await rig.runner.take_op(id, "FETCH")


async def test_a_follow_up_waits_for_the_machine_that_has_the_history(rig):
    mini = await two_machines(rig, slots=1)
    id = await begin_on(rig, mini)
    await mini.end(id, branch_status=branch_status(id), returned=True)
    await rig.create(pinned_machine="mini")
    await rig.join("idle")

    waiting = await rig.send(id, "more")

    assert "mini is full" in waiting.wait_reason and "history is on mini" in waiting.wait_reason


@pytest.mark.parametrize(
    ("protocol", "older"), [(REVISION - 1, "mini"), (REVISION + 1, "the server")]
)
async def test_a_runner_of_another_protocol_is_told_which_to_upgrade(rig, protocol, older):
    await rig.start()
    hello = runner_pb2.Hello(protocol=protocol, machine={"version": "9.9"})

    with refused("FAILED_PRECONDITION", "9.9", f"upgrade {older}."):
        await Puppet(rig.host, "mini", own=False).first_answer_to(hello)


async def test_a_joined_machine_cannot_pass_for_the_servers_own(rig):
    await rig.start()
    with refused("FAILED_PRECONDITION", "Another machine is named laptop"):
        await Puppet(rig.host, own=False).first_answer_to(runner_pb2.Hello(protocol=REVISION))
