import asyncio
from dataclasses import replace

import pytest

from shiftboss.chat.v1.item_pb2 import TOOL_STATUS_PENDING
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.task_pb2 import (
    ACCESS_ASK,
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_NEEDS_INPUT,
    TASK_STATE_SUCCEEDED,
)
from shiftboss_common.text.units import KIB, MIB
from tests.runner.scripts import begin, prompts, runs_gone, system_messages
from tests.support.checks import refused

ASK = "ask echo yes >>proof"


async def asking(stack, *lines, **fields):
    return await stack.asking(await begin(stack, *lines, access=ACCESS_ASK, **fields))


async def test_a_level_that_the_agent_has_no_mode_for_is_refused_by_name(stack, monkeypatch):
    agents = stack.runner._context.agents
    profiles = agents.profiles
    profiles["scripted"] = replace(profiles["scripted"], modes={"full": ["yolo"]})
    monkeypatch.setattr(type(agents), "profiles", profiles)

    with refused("INVALID_ARGUMENT", "scripted cannot keep to --access ask"):
        await begin(stack, "say hello", access=ACCESS_ASK)
    with refused("INVALID_ARGUMENT", "scripted cannot keep to --plan-only"):
        await begin(stack, "say hello", plan_only=True)


async def test_each_request_waits_for_its_own_answer(stack):
    task = await asking(
        stack, "say first", "ask_all touch a|touch b", r"ask_edit c new\n", "say ok"
    )
    assert (task.state, task.pending_approval.command) == (TASK_STATE_NEEDS_INPUT, "touch a")
    assert await stack.texts(task, "assistant") == ["first"]

    await stack.approve(task)
    second = (await stack.asking(task)).pending_approval
    await stack.deny(task)
    third = (await stack.asking(task)).pending_approval
    await stack.approve(task)

    task = await stack.ended(task)
    assert (second.id, second.command, third.id) == ("1.1.2", "touch b", "1.1.3")
    assert third.kind == approval_pb2.APPROVAL_KIND_EDIT and "+new" in third.detail
    assert sorted(path.name for path in stack.directory.iterdir()) == ["a", "c"]
    assert (task.state, task.last_message) == (TASK_STATE_SUCCEEDED, "ok")


@pytest.mark.slow
async def test_a_request_is_put_while_chat_is_down(stack):
    await stack.stop("chat")

    await stack.approve(await asking(stack, ASK))

    assert await stack.written("proof") == "yes"
    await stack.start("chat")


async def test_with_no_answer_the_process_ends_and_the_answer_covers_the_repeat(timed, clock):
    task = await asking(timed, f"later {ASK}", ASK)
    (run,) = timed.runner._runs.values()
    clock.advance(3600, asleep=True)
    clock.advance(599)
    await asyncio.sleep(0.01)
    assert not run.stopping.is_set()

    clock.advance(1)
    await runs_gone(timed)
    waiting, (call,) = await timed.get(task), await timed.items(task, "tool")
    task = await timed.ended(await timed.approve(task))

    assert (waiting.state, waiting.pending_approval.id) == (TASK_STATE_NEEDS_INPUT, "1.1.1")
    assert (call.tool.status, call.tool.output) == (TOOL_STATUS_PENDING, "")
    assert "make it again unchanged: echo yes >>proof" in prompts(timed, task)[1]
    assert (task.run_count, await timed.written("proof")) == (2, "yes")


@pytest.mark.parametrize("end", ["a pause", "the runner's death"])
@pytest.mark.slow
async def test_a_request_outlives_its_run_and_the_next_hears_of_the_denial(stack, end):
    task = await asking(stack, ASK)
    if end == "a pause":
        await stack.paused(await stack.pause(task))
        await stack.resume(task)
    else:
        await stack.restart("runner")
    await runs_gone(stack)

    task = await stack.ended(await stack.deny(task, reason="Use make."))

    assert "denied: echo yes >>proof\nThe reason: Use make." in prompts(stack, task)[1]
    assert not (stack.directory / "proof").exists()


@pytest.mark.slow
async def test_waiting_for_an_answer_does_not_count_toward_the_timeout(stack):
    task = await asking(stack, ASK, "wait never", timeout={"seconds": 3})
    await asyncio.sleep(3.1)

    task = await stack.ended(await stack.approve(task))

    assert await stack.written("proof") == "yes"
    assert "ran past its timeout" in task.end_reason


@pytest.mark.parametrize(
    ("script", "reason", "told"),
    [
        pytest.param("ask touch x\nsay fine", "", False, id="it goes on by itself"),
        pytest.param("ask touch x\nsay fine", "Use make.", True, id="it has not heard why"),
        pytest.param("insist touch x", "", True, id="it breaks off"),
        pytest.param("ask touch x", "", True, id="it ends its turn there"),
    ],
)
async def test_after_a_denial_the_agent_goes_on(stack, script, reason, told):
    task = await stack.ended(await stack.deny(await asking(stack, script), reason=reason))

    nudges = prompts(stack, task)[1:]
    assert (task.state, task.run_count, len(nudges)) == (TASK_STATE_SUCCEEDED, 1, told)
    assert all("denied: touch x" in nudge and reason in nudge for nudge in nudges)
    assert await system_messages(stack, task) == nudges


@pytest.mark.slow
async def test_the_reason_for_a_denial_survives_a_pause(stack):
    task = await asking(stack, "ask touch x", "run echo on >went", "wait never")
    await stack.deny(task, reason="Use make.")
    await stack.written("went")
    await stack.paused(await stack.pause(task, now=True))

    task = await stack.ended(await stack.resume(task))

    assert "Use make." in prompts(stack, task)[1]


async def test_an_unattended_agent_is_told_to_go_on_but_not_for_ever(stack):
    options = {"access": ACCESS_ASK, "unattended": True}

    once = await stack.run("insist touch x", "scripted", **options)
    ever = await stack.run("always insist touch x", "scripted", **options)

    assert once.state == TASK_STATE_SUCCEEDED and "Nobody is there" in prompts(stack, once)[1]
    assert (ever.state, len(prompts(stack, ever))) == (TASK_STATE_FAILED, 11)
    assert "denied request 11 times in a row" in ever.end_reason


async def test_a_message_for_now_replaces_the_request(stack):
    task = await stack.ended(await stack.send(await asking(stack, ASK), "say instead", now=True))

    assert prompts(stack, task) == [ASK, "say instead"]
    assert not (stack.directory / "proof").exists()


async def test_a_task_that_asks_can_be_cancelled(stack):
    task = await stack.cancel(await asking(stack, ASK))

    assert (task.state, task.HasField("pending_approval")) == (TASK_STATE_CANCELLED, False)


async def test_a_plan_is_revised_approved_and_carried_out(stack):
    task = await stack.asking(await begin(stack, "say Step one.", plan_only=True))
    first = task.pending_approval
    assert not await stack.items(task, "plan")

    await stack.send(task, r"plan 1. This\n2. That")
    second = (await stack.asking(task)).pending_approval
    task = await stack.ended(await stack.approve(task))

    assert (first.kind, first.detail) == (approval_pb2.APPROVAL_KIND_PLAN, "Step one.")
    assert [second.detail] == await stack.texts(task, "plan") == ["1. This\n2. That"]
    planning = [prompt.startswith("Only plan") for prompt in prompts(stack, task)]
    assert (planning, task.state) == ([True, True, False], TASK_STATE_SUCCEEDED)
    assert "Carry it out" in prompts(stack, task)[-1]


@pytest.mark.slow
async def test_a_long_plan_is_cut_in_the_request(stack):
    task = await stack.asking(await begin(stack, "say a" + "é" * 50_000, plan_only=True))

    assert task.pending_approval.truncated
    assert task.pending_approval.detail == "a" + "é" * (16 * KIB - 1)


@pytest.mark.slow
async def test_an_agent_that_lost_its_history_is_given_the_approved_plan(stack):
    task = await stack.asking(await begin(stack, "once plan The plan.", plan_only=True))
    (stack.user_home / ".scripted-agent" / task.agent_conversation_id).unlink()

    task = await stack.ended(await stack.approve(task))

    (opening,) = prompts(stack, task)
    assert opening.startswith("once plan") and "was:\n\nThe plan.\n\nYour plan is appr" in opening


async def test_many_large_requests_are_sent_in_messages_that_fit(stack):
    stream = stack.runner.stream
    large = approval_pb2.Approval(command="c" * 32 * KIB, detail="d" * 32 * KIB)
    for number in range(100):
        stream.report(RunReport(run=str(number), approval=large))

    batches = list(iter(stream._take_reports, []))

    assert sum(map(len, batches)) == 100
    assert max(sum(report.ByteSize() for report in batch) for batch in batches) < 3 * MIB
