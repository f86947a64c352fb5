"""An accepted cancel wins over whatever the runner reports."""

import asyncio

import pytest

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.scheduler.v1 import approval_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.scheduler_pb2 import ListMessagesRequest
from tests.scheduler.branch_statuses import branch_status

_PLAN = Approval(id="plan", kind=approval_pb2.APPROVAL_KIND_PLAN)


@pytest.mark.parametrize("order", ["cancel", "archive"])
@pytest.mark.parametrize(
    ("state", "fields"),
    [
        pytest.param("SUCCEEDED", {}, id="success"),
        pytest.param("SUCCEEDED", {"approval": _PLAN}, id="a plan"),
        pytest.param("FAILED", {}, id="failure with retries left"),
        pytest.param("FAILED", {"failure_code": task_pb2.FAILURE_CODE_CRASHED}, id="a crash"),
        pytest.param("LIMITED", {}, id="a usage limit"),
        pytest.param("SUSPENDED", {}, id="a pause or a restart"),
        pytest.param("CONFLICTED", {}, id="a conflict"),
    ],
)
async def test_a_cancelled_task_ends_cancelled_with_its_work_kept(rig, order, state, fields):
    await rig.in_a_repository()
    id = (await rig.begin(max_retries=2, open_pull_request=True)).id
    dependant = await rig.create(after=[id])
    call = asyncio.create_task(getattr(rig, order)(id))
    await rig.runner.desired(id, "STOP")

    await rig.runner.end(id, state, branch_status=branch_status(id, "a.py"), **fields)

    await call
    task = await rig.get(id)
    assert (task.state, task.failure_code) == (task_pb2.TASK_STATE_CANCELLED, 0)
    assert task.changes.file_count == 1
    assert not task.pull_request.HasField("push")
    assert (await rig.get(dependant.id)).wait_code == task_pb2.WAIT_CODE_DEPENDENCY_FAILED


@pytest.mark.parametrize("running", [True, False], ids=["running", "paused"])
@pytest.mark.parametrize("revival", ["retry", "send"])
async def test_messages_from_before_a_cancel_are_dropped_and_quoted(rig, running, revival):
    await rig.start()
    id = (await rig.begin()).id
    await rig.send(id, "drop the table")
    if not running:
        await rig.pause(id)
        await rig.runner.end(id, "SUSPENDED")

    call = asyncio.create_task(rig.cancel(id))
    if running:
        assert not (await rig.runner.desired(id, "STOP")).messages_waiting
        await rig.runner.end(id)

    assert (await call).queued_message_count == 0
    notes = [event.note for event in await rig.events()]
    assert "The cancel dropped a message that was still queued: drop the table" in notes
    await (rig.retry(id) if revival == "retry" else rig.send(id, "go on"))
    waiting = await rig.api.ListMessages(ListMessagesRequest(task=id))
    assert [m.text for m in waiting.messages] == ([] if revival == "retry" else ["go on"])


async def test_a_runner_that_was_away_gets_no_message_or_approval_with_the_stop(rig):
    await rig.start()
    id = (await rig.begin()).id
    await rig.send(id, "drop the table")
    asked = Approval(id="a", kind=approval_pb2.APPROVAL_KIND_COMMAND, command="make deploy")
    run = await rig.runner.report(id, "RUNNING", between_turns=True, approval=asked)
    await rig.runner.ordered(id, lambda order: order.HasField("message"))
    await rig.restart_scheduler()
    await rig.approve(id, "a")
    await rig.cancel(id)

    await rig.runner.connect(runs=[run])

    order = await rig.runner.desired(id, "STOP")
    assert order == runner_pb2.RunOrder(
        run=run,
        desired_state=order.desired_state,
        number=order.number,
        fresh_start_tokens=order.fresh_start_tokens,
    )


async def test_a_dropped_message_is_quoted_without_its_secrets(rig):
    await rig.start()
    id = (await rig.begin(env={"API_KEY": "dummy-4f9a7c1e"})).id
    await rig.send(id, "log in with dummy-4f9a7c1e")
    await rig.pause(id)
    await rig.runner.end(id, "SUSPENDED")

    await rig.cancel(id)

    notes = [event.note for event in await rig.events()]
    assert "The cancel dropped a message that was still queued: log in with [masked]" in notes
