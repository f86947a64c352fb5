"""Follow-up messages for agents."""

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.units import MIB
from tests.support.checks import refused


async def waiting(rig, id="1", **paging):
    texts, request = [], pb.ListMessagesRequest(task=id, **paging)
    while True:
        page = await rig.api.ListMessages(request)
        texts += [message.text for message in page.messages]
        if not page.next_page_token:
            return texts
        request.page_token = page.next_page_token


async def handed(rig, text):
    return (await rig.runner.ordered("1", lambda order: order.message.text == text)).message.id


async def take_back(rig, id):
    await rig.api.DeleteMessage(pb.DeleteMessageRequest(task="1", id=id))


async def test_messages_outlive_a_restart_and_are_handed_over_in_order_at_turn_ends(rig):
    await rig.start()
    await rig.begin()
    for text in "abc":
        await rig.send("1", text, request_id=text)
    assert (await rig.send("1", "a", request_id="a")).queued_message_count == 3
    await rig.restart_scheduler()
    await rig.runner.connect(runs=[await rig.runner.run_of("1")])
    await take_back(rig, "2")
    assert await waiting(rig, page_size=1) == ["a", "c"]

    await rig.runner.report("1", "RUNNING", between_turns=True)
    first = await handed(rig, "a")
    with refused("FAILED_PRECONDITION", "on its way"):
        await take_back(rig, first)
    await rig.runner.report("1", "RUNNING", between_turns=True, taken_message=first)
    await rig.runner.end("1", taken_message=await handed(rig, "c"))
    assert (await rig.states(), await waiting(rig)) == (["SUCCEEDED"], [])
    with refused("NOT_FOUND"):
        await take_back(rig, first)


async def test_now_interrupts_and_goes_first(rig):
    await rig.start()
    await rig.begin()
    await rig.send("1", "later")
    await rig.send("1", "stop", now=True)
    await rig.runner.ordered("1", lambda order: order.interrupt)
    assert await waiting(rig, page_size=1) == ["stop", "later"]
    await rig.runner.report("1", "RUNNING", between_turns=True)
    assert not (await rig.runner.ordered("1", lambda o: o.message.text == "stop")).interrupt


async def test_a_message_that_crosses_the_end_of_a_run_opens_the_next(rig):
    await rig.start()
    await rig.begin()
    await rig.send("1", "one more thing")
    await rig.runner.end("1")
    assert (await rig.runner.assigned("1", 2)).order.message.text == "one more thing"
    assert not await rig.events(kinds=[pb.TASK_EVENT_KIND_ENDED])


async def test_a_paused_task_holds_its_messages_and_opens_with_them(rig):
    await rig.start()
    await rig.begin()
    await rig.pause("1")
    await rig.runner.end("1", "SUSPENDED")
    held = await rig.send("1", "use tabs")
    assert (held.state, held.queued_message_count) == (task_pb2.TASK_STATE_PAUSED, 1)
    await rig.resume("1")
    assert (await rig.runner.assigned("1", 2)).order.message.text == "use tabs"


async def test_a_turn_that_was_broken_off_is_finished_before_the_next_message(rig):
    await rig.start()
    await rig.begin()
    await rig.send("1", "afterwards")
    await rig.runner.end("1", "SUSPENDED")
    second = await rig.runner.assigned("1", 2)
    assert second.handover.mid_turn and second.order.messages_waiting
    assert not second.order.HasField("message")


@pytest.mark.parametrize("end", ["SUCCEEDED", "FAILED", "STOPPED"])
async def test_a_finished_task_is_queued_again_in_the_same_conversation(rig, end):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1", end)
    assert not (await rig.send("1", "and the docs")).HasField("end_time")
    again = await rig.runner.assigned("1", 2)
    assert (again.task.agent_conversation_id, again.order.message.text) == (
        "talk-1",
        "and the docs",
    )
    assert not again.handover.mid_turn


async def test_bad_messages_are_refused(rig):
    await rig.start(slots=0)
    await rig.create(agent="codex")
    await rig.create()
    for id, text, status in (
        ("1", " ", "INVALID_ARGUMENT"),
        ("1", "x" * (MIB + 1), "INVALID_ARGUMENT"),
        ("2", "hello", "FAILED_PRECONDITION"),
        ("3", "hello", "NOT_FOUND"),
    ):
        with refused(status):
            await rig.send(id, text)
    for number in range(100):
        await rig.send("1", "x" * MIB if number < 5 else "hello")
    with refused("RESOURCE_EXHAUSTED", "100 messages"):
        await rig.send("1", "hello")
    assert len(await waiting(rig)) == 100


async def attach(rig, key="mine"):
    return await rig.api.AttachTask(pb.AttachTaskRequest(id="1", attachment_id=key))


async def detach(rig, **fields):
    return await rig.api.DetachTask(pb.DetachTaskRequest(id="1", attachment_id="mine", **fields))


async def test_only_the_answer_to_an_attachment_has_the_tasks_variables(rig):
    await rig.start()
    await rig.begin(env={"KEY": "hunter2"})

    assert (await attach(rig)).attachment.env == {"KEY": "hunter2"}

    listed = await rig.api.ListTasks(pb.ListTasksRequest())
    for other in (await rig.get("1"), listed, *await rig.events(), await detach(rig)):
        assert b"hunter2" not in other.SerializeToString()


async def test_nothing_resumes_a_task_that_a_person_has_taken_over(rig, clock):
    await rig.start()
    await rig.begin()
    await attach(rig)
    await rig.runner.desired("1", "PAUSE_SOON")
    await rig.runner.end("1", "SUSPENDED")
    clock.advance(100)
    assert "taken it over" in (await attach(rig)).wait_reason
    clock.advance(100)
    for call in (rig.resume("1"), attach(rig, "another")):
        with refused("FAILED_PRECONDITION", "over"):
            await call
    assert (await detach(rig)).state == task_pb2.TASK_STATE_STARTING


async def test_an_attachment_whose_person_has_gone_holds_until_a_person_resumes(rig, clock):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1")
    await attach(rig)
    clock.advance(86_400)
    held = await rig.send("1", "go on")
    assert (
        held.wait_code == task_pb2.WAIT_CODE_ATTACHED and "shiftboss resume 1" in held.wait_reason
    )
    assert (await rig.resume("1")).state == task_pb2.TASK_STATE_STARTING


@pytest.mark.parametrize("paused_before", [True, False])
async def test_leaving_lifts_no_pause_that_is_to_stay(rig, paused_before):
    await rig.start()
    await rig.begin()
    if paused_before:
        await rig.pause("1")
    await attach(rig)
    await rig.runner.end("1", "SUSPENDED")
    assert (await detach(rig, keep_paused=not paused_before)).state == task_pb2.TASK_STATE_PAUSED
