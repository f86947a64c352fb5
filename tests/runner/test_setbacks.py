"""Crashes, stalls, limits, contexts that grow too large, and agents that misbehave."""

import asyncio
import json
import time

import pytest

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_FAILED, TASK_STATE_SUCCEEDED
from shiftboss_runner.agents import driver
from tests.runner.scripts import begin, prompts, said, system_messages
from tests.support.checks import PATIENCE_SECONDS, eventually

LEFT_RUNNING = "update " + json.dumps(
    {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "make", "status": "in_progress"}
)


async def test_after_a_crash_the_agent_goes_on_in_its_conversation(stack):
    task = await stack.run("think halfway\ncrash 3", "scripted")

    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 2)
    assert "go on where you were" in prompts(stack, task)[1]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["stderr no heap left", "crash 9"], "exited with 9 before it finished: no heap left"),
        (["raw Usage: agent", "crash 0"], "exited with 0 before it finished: Usage: agent"),
        (["run kill -KILL $PPID"], "was killed by SIGKILL before it finished."),
    ],
)
@pytest.mark.slow
async def test_three_crashes_in_a_row_fail_the_task_with_its_last_words(stack, lines, words):
    task = await stack.ended(await begin(stack, "think halfway", *(f"always {x}" for x in lines)))

    assert (task.state, task.run_count) == (TASK_STATE_FAILED, 3)
    assert task.failure_code == task_pb2.FAILURE_CODE_CRASHED
    assert task.end_reason.startswith(f"scripted {words}")
    assert all(item.complete for item in await stack.items(task))


async def looked():
    """Let the stall watch poll at least once."""
    await asyncio.sleep(3 * driver._MONITOR_SECONDS)


@pytest.fixture
def watchful(monkeypatch):
    monkeypatch.setattr(driver, "_MONITOR_SECONDS", 0.01)


async def test_half_an_hour_awake_of_silence_is_a_stall(watchful, timed, clock):
    task = await begin(timed, LEFT_RUNNING, "wait go")
    await timed.send(task, "think hm\nsay thinking\nwait never")
    (timed.directory / "go").touch()
    await said(timed, task, "thinking")
    (run,) = timed.runner._runs.values()
    clock.advance(7200, asleep=True)
    clock.advance(1799)
    await looked()
    assert not run.stopping.is_set()

    clock.advance(1)

    task = await timed.ended(task)
    assert run.report.failure_code == task_pb2.FAILURE_CODE_STALLED
    assert run.report.reason == "scripted was silent for 30m with no tool running."
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 2)


async def test_a_call_that_the_agent_has_gone_on_from_excuses_no_silence(watchful, timed, clock):
    task = await begin(timed, LEFT_RUNNING, "say next", "run true", "say waiting", "wait never")
    await said(timed, task, "waiting")
    (run,) = timed.runner._runs.values()
    await looked()

    clock.advance(1800)

    await timed.ended(task)
    assert run.report.failure_code == task_pb2.FAILURE_CODE_STALLED


@pytest.mark.parametrize(
    "meanwhile",
    [
        pytest.param([], id="alone"),
        pytest.param(["run true"], id="beside another"),
        pytest.param(["say next", "run true", LEFT_RUNNING], id="heard of again"),
    ],
)
async def test_a_tool_that_runs_long_is_no_stall(watchful, timed, clock, meanwhile):
    task = await begin(timed, LEFT_RUNNING, *meanwhile, "say waiting", "wait go")
    await said(timed, task, "waiting")

    clock.advance(7200)
    await looked()
    (timed.directory / "go").touch()

    assert (await timed.ended(task)).run_count == 1


async def test_a_call_that_never_ends_excuses_silence_for_four_hours(watchful, timed, clock):
    task = await begin(timed, LEFT_RUNNING, "say waiting", "wait never")
    await said(timed, task, "waiting")
    (run,) = timed.runner._runs.values()
    await looked()
    clock.advance(4 * 3600 - 1)
    await looked()
    assert not run.stopping.is_set()

    clock.advance(1)

    await asyncio.wait_for(run.stopping.wait(), PATIENCE_SECONDS)
    await timed.ended(task)
    assert run.report.failure_code == task_pb2.FAILURE_CODE_STALLED
    assert run.report.reason == "scripted was silent for 4h in a tool call."


async def test_a_limit_parks_the_task_until_its_reset_under_its_account(unstarted):
    stack = unstarted
    stack.agents["scripted"]["account"] = "work"
    await stack.start()

    task = await stack.paused(await begin(stack, "usage 5 5 50", "say begun", "limit 7200"))

    assert (task.account, task.pause.cause) == ("work", pause_pb2.PAUSE_CAUSE_USAGE_LIMIT)
    assert "5-hour limit" in task.pause.reason
    assert task.pause.until.seconds == pytest.approx(time.time() + 7200, abs=120)


async def test_usage_shows_while_the_turn_goes_on(timed, clock):
    async def shown():
        clock.advance(1)
        return (await timed.get(task)).usage.cost_usd == 0.5

    task = await begin(timed, "say begun", "wait go", "cost 0.5", "wait never")
    await said(timed, task, "begun")
    (timed.directory / "go").touch()

    await eventually(shown)


@pytest.mark.parametrize("same_run", [True, False])
async def test_a_context_over_the_threshold_starts_afresh(stack, same_run):
    await stack.change_agent_settings(task_fresh_start_tokens=50_000)
    brief = "once usage 1 1 50001\ncost 1\nsay did half\nwait go"
    task = first = await stack.running(await begin(stack, brief))
    if same_run:
        await stack.send(task, "usage 1 1 50000")
    (stack.directory / "go").touch()
    if not same_run:
        await stack.send(await stack.ended(task), "usage 1 1 50000")

    task = await stack.ended(await stack.send(await stack.ended(task), "say more"))

    opening, more = prompts(stack, task)
    assert task.agent_conversation_id != first.agent_conversation_id
    assert opening.startswith(brief) and opening.endswith("usage 1 1 50000") and more == "say more"
    (told,), (note,) = await system_messages(stack, task), await stack.texts(task, "note")
    assert told in opening and "50,001 tokens" in told and "git status" in told
    assert "50,001 tokens" in note
    assert (task.usage.cost_usd, task.run_count) == (2, 2 if same_run else 3)


@pytest.mark.slow
async def test_a_message_after_an_overfull_context_starts_afresh(stack):
    error = {"code": -32603, "message": "Internal error: Prompt is too long"}
    failed = await stack.run(f"say begun\nonce error {json.dumps(error)}", "scripted")

    task = await stack.ended(await stack.send(failed, "say again"))

    assert failed.failure_code == task_pb2.FAILURE_CODE_CONTEXT_FULL
    assert (task.state, len(prompts(stack, task))) == (TASK_STATE_SUCCEEDED, 1)


@pytest.mark.slow
async def test_a_line_of_20_mb_is_taken_in(stack):
    task = await stack.run("run head -c 20000000 /dev/zero | tr '\\0' x\nsay done", "scripted")

    call, _ = await stack.items(task)
    assert (task.state, task.last_message) == (TASK_STATE_SUCCEEDED, "done")
    assert "MiB left out" in call.tool.output


@pytest.mark.slow
async def test_a_flood_on_standard_error_neither_blocks_nor_fills_the_disk(stack):
    task = await begin(stack, "flood 30000000", "say done", "wait go")
    await said(stack, task, "done")
    spooled = sum(path.stat().st_size for path in stack.spools[0].iterdir())
    (stack.directory / "go").touch()

    assert (await stack.ended(task)).state == TASK_STATE_SUCCEEDED
    assert spooled < 1_000_000


async def test_a_prompt_is_neither_an_option_nor_read_by_a_shell(stack):
    prompt = "--logged-out $(touch x) `touch y`; touch z"

    task = await stack.run(prompt, "scripted")

    assert (task.last_message, list(stack.directory.iterdir())) == (prompt, [])
