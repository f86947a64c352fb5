"""What deleting a task does to the scheduler's records, and to the tasks around it."""

import asyncio

import pytest

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_DELETE
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import ListDailyUsageRequest
from shiftboss.scheduler.v1.board_pb2 import UpdateCardRequest
from shiftboss.scheduler.v1.column_pb2 import COLUMN_LATER
from tests.scheduler.branch_statuses import branch_status
from tests.support.checks import eventually, refused
from tests.support.searching import files_with

SECRET = "hunter2swordfish"


async def delete(rig, id, **result):
    """Delete a task, with the runner doing its part if it is asked to."""
    call = asyncio.ensure_future(rig.api.DeleteTask(pb.DeleteTaskRequest(id=id)))
    await eventually(
        lambda: call.done() or any(e.kind == REPO_OP_KIND_DELETE for e in rig.runner.ops)
    )
    if not call.done():
        await rig.runner.do(id, "DELETE", **result)
    await call


async def pending(rig, id):
    return list((await rig.api.GetTaskDeletion(pb.GetTaskDeletionRequest(id=id))).pending)


async def test_every_record_goes_and_the_usage_stays(rig):
    await rig.start()
    id = (await rig.begin(prompt=f"{SECRET} " * 2000, env={"NOTE": SECRET})).id
    await rig.send(id, SECRET)
    await rig.pause(id, reason=SECRET)
    asked = {"id": "a", "title": SECRET}
    await rig.runner.end(id, "SUSPENDED", usage={"input_tokens": 7}, approval=asked)
    card = {"task": id, "column": COLUMN_LATER, "blockers": [SECRET]}
    await rig.board.UpdateCard(UpdateCardRequest(card=card))

    await delete(rig, id)

    assert files_with(rig.home.path, SECRET) == []
    with refused("NOT_FOUND", "Task 1 was deleted"):
        await rig.get(id)
    with refused("NOT_FOUND"):
        await delete(rig, id)
    [day] = (await rig.agents.ListDailyUsage(ListDailyUsageRequest())).daily_usage
    assert day.input_tokens == 7


async def test_an_id_is_never_used_again_and_a_repeated_request_creates_nothing(rig):
    await rig.start()
    await delete(rig, (await rig.create("once", column=COLUMN_LATER)).id)
    await rig.restart_scheduler()
    await rig.runner.connect()

    with refused("NOT_FOUND", "deleted"):
        await rig.create("once")
    for fields in ({"after": ["1"]}, {"parent_task": "1"}):
        with refused("INVALID_ARGUMENT", '"1"'):
            await rig.create(**fields)
    assert (await rig.create()).id == "2"


async def test_a_watcher_resumes_from_any_revision_and_hears_of_the_deletion(rig):
    await rig.start()
    for _ in range(2):
        await rig.create(column=COLUMN_LATER)
    before = await rig.events()

    await delete(rig, "1")

    *others, last = await rig.events()
    assert others == [event for event in before if event.task.id == "2"]
    assert (last.kind, last.task.id, last.task.prompt) == (pb.TASK_EVENT_KIND_DELETED, "1", "")
    for revision in range(last.revision):
        assert await rig.events(revision) == [e for e in (*others, last) if e.revision > revision]


async def test_a_task_that_others_wait_for_is_refused_and_goes_on(rig):
    await rig.start()
    id = (await rig.begin()).id
    dependant = (await rig.create(after=[id])).id

    with refused("FAILED_PRECONDITION", "needed by task 2"):
        await delete(rig, id)

    assert not (await rig.get(id)).HasField("cancel_time")
    await rig.cancel(dependant)
    await rig.runner.end(id)
    await delete(rig, id)
    assert not (await rig.get(dependant)).after
    assert (await rig.retry(dependant)).state == task_pb2.TASK_STATE_STARTING


@pytest.mark.parametrize("link", ["after", "base"])
async def test_unmerged_work_that_another_builds_on_is_refused_until_that_is_archived(rig, link):
    await rig.in_a_repository()
    work = branch_status(first := (await rig.begin()).id, "a.py")
    work.branch = f"shiftboss/1-{SECRET}"
    await rig.runner.end(first, branch_status=work)
    fields = {"after": [first]} if link == "after" else {"base": work.branch}
    second = await rig.finish("b.py", parent_task=first, **fields)

    with refused("FAILED_PRECONDITION", "needed by task 2"):
        await delete(rig, first)
    await rig.archive(second)
    await delete(rig, first)

    left = await rig.get(second)
    assert (list(left.after), left.parent_task, left.base) == ([], "", "main")
    assert files_with(rig.home.path, SECRET) == []


async def test_a_task_that_continues_it_loses_its_last_message(rig):
    await rig.start()
    await rig.runner.end(id := (await rig.begin()).id, last_message=SECRET)
    carried = {"conversation_id": "task-1", "agent_conversation_id": "c", "last_message": SECRET}
    await rig.create(agent="codex", continuation=carried, column=COLUMN_LATER)

    await delete(rig, id)

    assert files_with(rig.home.path, SECRET) == []
    assert (await rig.get("2")).continuation.agent_conversation_id == "c"


async def test_a_cleanup_that_failed_says_why_and_is_tried_again(rig):
    await rig.start()
    await rig.runner.end(id := (await rig.create()).id)
    with refused("FAILED_PRECONDITION", "not deleted"):
        await pending(rig, id)

    await delete(rig, id, problem="The disk is full.")

    assert "The disk is full." in (await pending(rig, id))[0]
    await eventually(lambda: rig.clock.advance(60) or rig.runner.ops)
    await rig.runner.do(id, "DELETE")

    async def is_complete():
        return not await pending(rig, id)

    await eventually(is_complete)


@pytest.mark.parametrize("queued", [False, True], ids=["in its inbox", "in a queued message"])
async def test_an_orchestrator_is_not_told_the_text_of_a_deleted_task(chief, queued):
    rig = chief.rig
    await chief.start()
    await chief.begin_turn()
    await rig.runner.end(id := (await rig.create(title=SECRET)).id, last_message=SECRET)
    if queued:
        await chief.end_turn()
        await rig.once(chief.id, lambda task: task.queued_message_count)

    await delete(rig, id)

    assert files_with(rig.home.path, SECRET) == []


async def test_an_orchestrator_is_deleted_only_once_stopped_and_can_start_anew(chief):
    await chief.idle(instructions=SECRET)
    with refused("FAILED_PRECONDITION", "orchestrator stop"):
        await delete(chief.rig, chief.id)
    await chief.stop()

    await delete(chief.rig, chief.id)

    assert files_with(chief.rig.home.path, SECRET) == []
    assert (await chief.start()).task == "2"
