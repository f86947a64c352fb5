"""A call that is repeated with its idempotency key changes nothing more."""

import grpc
import pytest

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.machines_pb2 import DeleteMachineRequest
from shiftboss.scheduler.v1.review_pb2 import MergeTaskRequest
from shiftboss.scheduler.v1.workspaces_pb2 import CreateWorkspaceRequest, DeleteWorkspaceRequest
from shiftboss_common.contracts import restored
from shiftboss_common.rpc.reasons import reason_of


def keyed(rig, key):
    return {"metadata": (*rig.host.link("scheduler")._metadata, ("idempotency-key", key))}


async def test_a_batch_repeats_only_what_it_refused_even_after_a_restart(rig):
    await rig.start()
    failed, running = (await rig.begin()).id, (await rig.begin()).id
    await rig.runner.end(failed, "FAILED")
    await rig.until(failed, "FAILED")
    retry = pb.BatchControlTasksRequest(ids=[failed, running], retry={})
    first = await rig.api.BatchControlTasks(retry, **keyed(rig, "a"))
    await rig.runner.assigned(failed, 2)
    await rig.runner.end(failed, "FAILED")
    await rig.until(failed, "FAILED")
    await rig.restart_scheduler()

    again = await rig.api.BatchControlTasks(retry, **keyed(rig, "a"))
    other = await rig.api.BatchControlTasks(retry, **keyed(rig, "b"))

    assert [bool(outcome.refusal) for outcome in first.outcomes] == [False, True]
    assert [bool(outcome.refusal) for outcome in again.outcomes] == [False, True]
    assert again.outcomes[0].task.state == task_pb2.TASK_STATE_FAILED
    assert other.outcomes[0].task.state == task_pb2.TASK_STATE_QUEUED


async def test_a_repeated_deletion_succeeds_and_a_new_one_finds_nothing(rig):
    await rig.start()
    await rig.join("mini")
    await rig.spaces.CreateWorkspace(CreateWorkspaceRequest(workspace={"id": "web"}))
    for call, request in (
        (rig.spaces.DeleteWorkspace, DeleteWorkspaceRequest(id="web")),
        (rig.machines.DeleteMachine, DeleteMachineRequest(name="mini")),
    ):
        await call(request, **keyed(rig, "a"))
        await call(request, **keyed(rig, "a"))
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await call(request, **keyed(rig, "b"))
        assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


async def test_a_merge_whose_runner_leaves_says_that_it_may_be_done(rig):
    await rig.in_a_repository()
    id = await rig.finish("a.py", agent="codex")
    await rig.until(id, "SUCCEEDED")
    merging = rig.reviews.MergeTask(MergeTaskRequest(id=id))
    await rig.runner.take_op(id, "PREVIEW_MERGE")

    rig.runner.disconnect()

    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await merging
    assert reason_of(failure.value) == "RUNNER_LOST"


async def test_a_repeated_release_still_says_that_it_released_the_queue(rig):
    (rig.home.path / restored.HOLD_FILE).touch()
    await rig.start()
    release = pb.ReleaseQueueRequest()
    answers = [await rig.api.ReleaseQueue(release, **keyed(rig, key)) for key in "aab"]
    assert [answer.released for answer in answers] == [True, True, False]
