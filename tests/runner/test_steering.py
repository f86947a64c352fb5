"""A message in mid-turn reaches the agent once, whatever becomes of the turn."""

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageNowRequest
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, TASK_STATE_SUCCEEDED
from shiftboss_runner.agents.steering import Receipt, Steering
from tests.runner.scripts import begin, prompts, said
from tests.support import scripted_agent
from tests.support.checks import eventually, refused

slow = pytest.mark.slow
MESSAGE = "say heard"


@pytest.fixture
async def stack(unstarted):
    unstarted.agents = {"scripted": {"command": scripted_agent.command("--steers")}}
    await unstarted.start()
    return unstarted


async def at_work(stack, *lines, **fields):
    """Return a task whose agent plays these lines once it has been offered a message."""
    task = await begin(stack, "think hm", "say working", "wait offered", *lines, **fields)
    await said(stack, task, "working")
    return task


async def heard_once(stack, task):
    task = await stack.ended(task)
    assert (task.state, task.queued_message_count) == (TASK_STATE_SUCCEEDED, 0)
    assert sum(MESSAGE in prompt for prompt in prompts(stack, task)) == 1
    assert (await stack.texts(task, "user")).count(MESSAGE) == 1
    return task


async def test_a_queued_message_that_is_sent_now_joins_the_turn(stack):
    task = await at_work(stack, "listen", "say finished")
    await stack.send(task, "say afterwards")
    await stack.send(task, MESSAGE)
    request = SendMessageNowRequest(task=task.id, id="2", request_id="key")

    await stack.scheduler.SendMessageNow(request)

    task = await heard_once(stack, task)
    assert (await stack.texts(task, "assistant"))[-3:] == ["heard", "finished", "afterwards"]
    assert task.run_count == 1
    await stack.scheduler.SendMessageNow(request)
    with refused("NOT_FOUND", 'No message "2" waits'):
        await stack.scheduler.SendMessageNow(SendMessageNowRequest(task=task.id, id="2"))


@slow
async def test_two_messages_join_the_turn_in_order(stack):
    task = await at_work(stack, "listen", "wait offered", "listen", "say end")

    await stack.send(task, MESSAGE, now=True)
    await stack.send(task, "say second", now=True)

    task = await heard_once(stack, task)
    spoken = await stack.texts(task, "assistant")
    assert [text for text in spoken if " " not in text] == ["working", "heard", "second", "end"]


@slow
@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([], id="the turn ends with it unread"),
        pytest.param(["absorb"], id="the turn ends with it only in the history"),
        pytest.param(["crash 1"], id="a crash before it is read"),
        pytest.param(["absorb", "crash 1"], id="a crash before it is answered"),
        pytest.param(["listen", "crash 1"], id="a crash after it is answered"),
        pytest.param(["limit 0.1"], id="a usage limit"),
    ],
)
async def test_the_message_arrives_once(stack, lines):
    task = await at_work(stack, *lines)

    await stack.send(task, MESSAGE, now=True)

    assert (await heard_once(stack, task)).run_count == 2


@slow
async def test_a_message_that_just_misses_the_turn_opens_the_next(stack):
    task = await begin(stack, "deaf", "think hm", "say working", "wait offered")
    await said(stack, task, "working")

    await stack.send(task, MESSAGE, now=True)

    task = await heard_once(stack, task)
    assert (prompts(stack, task)[1:], task.run_count) == ([MESSAGE], 1)


@slow
@pytest.mark.parametrize("lines", [[], ["absorb"]], ids=["unread", "in the history"])
async def test_the_message_arrives_once_if_the_runner_dies(stack, lines):
    task = await at_work(stack, *lines, "run touch ready", "wait never")
    await stack.send(task, MESSAGE, now=True)
    await eventually((stack.directory / "ready").exists)

    await stack.restart("runner")

    task = await heard_once(stack, task)
    assert prompts(stack, task)[-1].startswith("You were interrupted")


@slow
async def test_an_agent_that_waits_for_an_answer_is_interrupted(stack):
    task = await stack.asking(await begin(stack, "ask touch made", access=ACCESS_ASK))

    await stack.send(task, MESSAGE, now=True)

    await heard_once(stack, task)
    assert not (stack.directory / "made").exists()


async def test_output_proves_nothing_until_the_call_that_was_under_way_has_ended():
    async def call(*_, **__):
        return {"outcome": "injected"}

    steering, receipts = Steering(call), []
    steering.take({"sessionUpdate": "usage_update"})
    assert await steering.send([])
    for kind in ("agent_message_chunk", "tool_call", "usage_update", "agent_message_chunk"):
        steering.take({"sessionUpdate": kind})
        receipts.append(steering.receipt)

    assert receipts == [Receipt.UNKNOWN] * 3 + [Receipt.READ]
