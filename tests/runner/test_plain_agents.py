"""Agents that implement a minimum of the protocol, under their own name or a built-in one."""

import asyncio
import json
import sys

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_EDIT, TASK_STATE_SUCCEEDED
from shiftboss_runner.host.profiles import BUILT_IN
from tests.runner import plain_agent
from tests.runner.scripts import said, system_messages
from tests.support.checks import eventually

COMMAND = [sys.executable, "-I", "-S", plain_agent.__file__]
NAMES = ["plain", *(profile.name for profile in BUILT_IN)]


def script(*steps):
    return "\n".join(map(json.dumps, steps))


@pytest.fixture
async def stack(unstarted, clock):
    unstarted.agents = {name: {"command": COMMAND} for name in NAMES}
    unstarted.runner_clock = clock
    await unstarted.start()
    return unstarted


async def test_the_level_answers_its_requests_whatever_its_name(stack):
    edit, command = {"kind": "edit", "title": "Edit a.txt"}, {"kind": "execute", "title": "seq 3"}
    prompt = script({"ask": edit}, {"ask": command})
    tasks = [await stack.submit(prompt, name, access=ACCESS_EDIT) for name in NAMES]
    for task in tasks:
        assert (await stack.asking(task)).pending_approval.command == "seq 3"

    await stack.approve(tasks[0], always=True)

    for task in tasks:
        assert (await stack.ended(task)).state == TASK_STATE_SUCCEEDED
        assert await stack.texts(task, "assistant") == ["allow_once"] * 2


async def test_one_that_speaks_another_version_of_the_protocol_is_refused(unstarted):
    unstarted.agents = {"newer": {"command": [*COMMAND, "--protocol=2"]}}
    await unstarted.start()

    task = await unstarted.run(script({"say": "Hello."}), "newer")

    assert task.end_reason.startswith(
        "newer speaks version 2 of the Agent Client Protocol, and Shiftboss speaks version 1;"
    )
    assert not await unstarted.texts(task, "assistant")


async def test_after_text_and_a_crash_it_is_told_how_far_it_came(stack):
    task = await stack.run(script({"say": "Half is done."}, {"crash": "once"}), "plain")

    (told,) = await system_messages(stack, task)
    assert "Half is done." in told and task.state == TASK_STATE_SUCCEEDED


async def test_a_message_that_it_has_answered_is_not_given_again_after_a_pause(stack):
    task = await stack.run("work", "plain")
    await stack.send(task, script({"say": "two"}, {"wait": None}))
    await said(stack, task, "two")

    task = await stack.paused(await stack.pause(task, now=True))

    assert task.queued_message_count == 0


async def test_it_is_given_the_whole_of_a_long_plan_that_was_approved(stack):
    plan = "First this. " + "And so on. " * 500 + "Last that."
    task = await stack.submit(script({"say": plan}), "plain", plan_only=True)

    task = await stack.ended(await stack.approve(task))

    assert plan in (await system_messages(stack, task))[-1]


async def test_a_denied_call_that_it_leaves_open_excuses_no_silence(stack, clock):
    prompt = script({"ask": {"kind": "execute", "title": "Build"}}, {"wait": None})
    task = await stack.deny(await stack.submit(prompt, "plain", access=ACCESS_ASK))
    await said(stack, task, "reject_once")
    (run,) = stack.runner._runs.values()

    async def stopped():
        clock.advance(600)
        await asyncio.sleep(0)
        return run.stopping.is_set()

    await eventually(stopped)
    assert run.stop_report.failure_code == task_pb2.FAILURE_CODE_STALLED


async def test_an_agent_that_waits_for_a_log_in_in_a_browser_is_logged_out(unstarted):
    unstarted.agents = {"gemini": {"command": [*COMMAND, "--lapsed"]}}
    await unstarted.start()
    task = await unstarted.submit("work", "gemini")

    async def held():
        now = await unstarted.get(task)
        return now.wait_code == task_pb2.WAIT_CODE_LOG_IN and now

    assert "gemini is not logged in (it waits for a log-in" in (await eventually(held)).wait_reason
