"""Archiving and teardown."""

import asyncio

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from tests.scheduler.branch_statuses import branch_status
from tests.support.checks import eventually, refused


def torn_down(task):
    return task.HasField("archive_time") and not task.HasField("teardown")


async def tear_down(rig, id):
    await rig.runner.do(id, "TEARDOWN", branch_status=branch_status(id, "a", gone=True))
    return await rig.once(id, torn_down)


async def test_archiving_returns_at_once_and_tears_down_in_order(rig):
    await rig.in_a_repository(slots=1)
    await rig.begin()
    await rig.create(parent_task="1", after=["1"])
    await rig.create(parent_task="2", after=["1"])
    await rig.create(parent_task="1", after=["1"], detached=True)
    await rig.send("1", "never read")
    await rig.pause("1")
    assert (await rig.archive("1")).state == task_pb2.TASK_STATE_RUNNING
    await rig.runner.desired("1", "STOP")
    assert not rig.runner.ops

    await rig.runner.end("1", "STOPPED", branch_status=branch_status("1", "a"))
    task = await tear_down(rig, "1")
    assert (task.worktree, task.queued_message_count, task.HasField("pause")) == ("", 0, False)
    await rig.once("3", torn_down)
    assert await rig.states() == ["QUEUED"]
    assert (await rig.api.ListTasks(pb.ListTasksRequest(show_archived=True))).total_size == 4


async def test_a_crash_between_the_phases_finishes_the_teardown_at_the_next_start(rig):
    await rig.in_a_repository()
    await rig.finish("a")
    await rig.archive("1")
    await rig.runner.take_op("1", "TEARDOWN")
    await rig.restart_scheduler()
    await rig.runner.connect()
    assert not (await tear_down(rig, "1")).worktree


async def test_a_failed_teardown_is_shown_and_tried_again(rig, clock):
    await rig.in_a_repository()
    await rig.finish("a")
    await rig.archive("1")
    await rig.runner.do("1", "TEARDOWN", problem="It is locked.")
    await rig.once("1", lambda task: task.teardown.problem == "It is locked.")
    assert await rig.states() == ["SUCCEEDED"]
    clock.advance(10)
    await tear_down(rig, "1")
    assert await rig.states() == []


@pytest.mark.parametrize("verb", ["unarchive", "resume", "retry", "send"])
async def test_a_revival_waits_for_the_teardown_and_refuses_after_30_s(rig, clock, verb):
    def revive():
        call = rig.send("1", "go on") if verb == "send" else getattr(rig, verb)("1")
        return asyncio.ensure_future(call)

    await rig.in_a_repository()
    await rig.begin()
    await rig.archive("1")
    await rig.runner.end("1", "STOPPED", branch_status=branch_status("1", "a"))
    op = await rig.runner.take_op("1", "TEARDOWN")
    late = revive()
    await eventually(lambda: clock.advance(10) or late.done())
    with refused("FAILED_PRECONDITION", "teardown is still pending"):
        await late

    patient = revive()
    await rig.runner.answer(op, branch_status=branch_status("1", "a", gone=True))
    if verb == "unarchive":
        await rig.runner.do("1", "RESTORE", branch_status=branch_status("1", "a"))
    task = await patient
    assert not task.HasField("archive_time")
    assert task.worktree if verb == "unarchive" else task.state == task_pb2.TASK_STATE_STARTING


async def test_nothing_archives_a_task_that_a_person_has_taken_over(rig, clock):
    await rig.start()
    await rig.create(agent="codex", after_any=True)
    await rig.begin(parent_task="1")
    await rig.api.AttachTask(pb.AttachTaskRequest(id="2", attachment_id="mine"))
    await rig.runner.end("2")
    with refused("FAILED_PRECONDITION", "taken task 2 over"):
        await rig.archive("2")
    await rig.runner.end("1")
    await rig.archive("1")
    await rig.once("1", lambda task: "taken task 2 over" in task.teardown.problem)
    await rig.api.DetachTask(pb.DetachTaskRequest(id="2", attachment_id="mine"))
    clock.advance(10)
    await rig.once("2", torn_down)
