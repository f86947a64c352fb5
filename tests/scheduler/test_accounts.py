"""Accounts, usage limits, failed log-ins and agents' restarts."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import agents_pb2 as pb
from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.times import from_timestamp, to_timestamp
from tests.support.checks import refused

HOUR = timedelta(hours=1)


async def hit_limit(rig, id, reset_in=HOUR, *, answered=True):
    reset = to_timestamp(rig.clock.now() + reset_in) if reset_in else None
    await rig.runner.end(
        id, "LIMITED", reason="Out of usage.", reset_time=reset, model_answered=answered
    )


async def account(rig, id="codex"):
    return await rig.agents.GetAccount(pb.GetAccountRequest(id=id))


async def configure(rig, **values):
    request = pb.UpdateAgentSettingsRequest(
        agent_settings=values, update_mask={"paths": list(values)}
    )
    return await rig.agents.UpdateAgentSettings(request)


async def test_a_limit_parks_holds_the_account_and_ends_with_one_begun_task_first(rig, clock):
    await rig.start(slots=8)
    for _ in range(2):
        await rig.begin(priority=task_pb2.PRIORITY_BACKGROUND)
    clock.advance(10)
    for id in "12":
        await hit_limit(rig, id)
    parked = (await rig.get("1")).pause
    assert (parked.actor, from_timestamp(parked.until)) == (
        pause_pb2.ACTOR_SCHEDULER,
        clock.now() + HOUR,
    )
    held = await rig.create(agent="codex", priority=task_pb2.PRIORITY_URGENT)
    assert held.wait_reason == "Out of usage. The next try is in 1h"
    await rig.create(agent="claude")
    assert await rig.states() == ["PAUSED", "PAUSED", "QUEUED", "STARTING"]

    clock.advance(HOUR)
    await rig.until("1", "STARTING")
    assert await rig.states() == ["STARTING", "QUEUED", "QUEUED", "STARTING"]
    assert "task 1 tries first" in (await rig.get("3")).wait_reason
    await rig.runner.report("1", "RUNNING", model_answered=True)
    await rig.runner.assigned("3", 1)
    assert [a.task.id for a in rig.runner.assignments[-3:]] == ["1", "2", "3"]
    assert not (await account(rig)).HasField("usage_limit")


@pytest.mark.parametrize("reset_in", [None, -HOUR, timedelta(days=400)])
async def test_with_no_usable_reset_time_the_wait_doubles(rig, clock, reset_in):
    await rig.start()
    await rig.begin()
    for number, minutes in enumerate([5, 10, 20, 40, 60, 60], start=2):
        await hit_limit(rig, "1", reset_in, answered=False)
        wait = from_timestamp((await account(rig)).usage_limit.retry_time) - clock.now()
        assert wait == timedelta(minutes=minutes)
        clock.advance(wait)
        await rig.runner.assigned("1", number)


async def test_a_run_from_before_the_limit_does_not_end_it(rig, clock):
    await rig.start()
    await rig.begin()
    await rig.begin()
    await hit_limit(rig, "1")
    await rig.runner.end("2")
    assert (await account(rig)).HasField("usage_limit")


async def test_a_task_that_has_not_begun_takes_the_first_free_agent(rig):
    await rig.start()
    both = {"agent": "claude", "fallback_agents": ["codex"]}
    await rig.begin(**both)
    await rig.begin(**both)
    await hit_limit(rig, "1", timedelta(minutes=10))
    await hit_limit(rig, "2", timedelta(minutes=10), answered=False)
    switched = (await rig.runner.assigned("2", 2)).task
    assert (switched.agent, switched.account, switched.agent_conversation_id) == (
        "codex",
        "codex",
        "",
    )
    assert await rig.states() == ["PAUSED", "STARTING"]
    assert (await rig.create(**both)).agent == "codex"


async def test_a_failed_log_in_holds_that_agents_tasks_and_fails_none(rig, clock):
    await rig.start(slots=1)
    await rig.begin()
    await rig.create(agent="codex")
    await rig.runner.end("1", "LOGGED_OUT", reason="codex is not logged in; run `codex login`.")
    held = await rig.get("2")
    assert held.wait_code == task_pb2.WAIT_CODE_LOG_IN and "codex login" in held.wait_reason
    await rig.agents.ResumeAccount(pb.ResumeAccountRequest(id="codex"))
    assert not (await rig.runner.assigned("1", 2)).task.agent_conversation_id
    await rig.runner.end("1")
    assert await rig.states() == ["SUCCEEDED", "STARTING"]
    assert not (await account(rig)).failed_log_ins


async def test_resuming_an_account_brings_its_parked_tasks_back(rig):
    await rig.start()
    await rig.begin()
    await hit_limit(rig, "1")
    assert (await rig.resume("1")).wait_code == task_pb2.WAIT_CODE_USAGE_LIMIT
    await rig.agents.ResumeAccount(pb.ResumeAccountRequest(id="codex"))
    assert await rig.states() == ["STARTING"]


async def test_agents_that_share_an_account_share_its_limit(rig):
    await rig.start(accounts={"claude": "work", "codex": "work"})
    await rig.agents.UpdateAccount(
        pb.UpdateAccountRequest(account={"id": "work", "max_running": 1})
    )
    await rig.create(agent="claude")
    assert (await rig.create(agent="codex")).wait_code == task_pb2.WAIT_CODE_ACCOUNT_LIMIT
    [work] = (await rig.agents.ListAccounts(pb.ListAccountsRequest())).accounts
    assert (work.agents, work.running_count) == (["claude", "codex"], 1)
    with refused("NOT_FOUND", "work"):
        await account(rig, "wrok")


async def test_after_its_latest_start_a_task_is_neither_started_nor_resumed(rig, clock):
    await rig.start(slots=1)
    until = {"latest_start_time": to_timestamp(clock.now() + HOUR / 2)}
    await rig.begin(**until)
    await rig.create(agent="codex", **until)
    await hit_limit(rig, "1")
    clock.advance(HOUR)
    for id in "12":
        await rig.until(id, "TOO_LATE")
    assert (await rig.edit("1", latest_start_time=None)).state == task_pb2.TASK_STATE_STARTING


async def test_usage_is_counted_once_by_task_and_day_and_the_cap_holds_agents(rig, clock):
    await rig.start()
    await configure(rig, daily_cost_cap_usd=5)
    await rig.begin(model="opus")
    assert (await rig.get("1")).model_display_name == "Opus"
    for _ in range(2):
        await rig.runner.report("1", "RUNNING", usage={"input_tokens": 10, "cost_usd": 2})
    used = {"input_tokens": 30, "output_tokens": 7, "cost_usd": 5}
    await rig.runner.end("1", usage=used, model="claude-opus-5-5")
    task = await rig.get("1")
    assert (task.usage, task.model_display_name) == (task_pb2.Usage(**used), "Opus 5.5")
    assert "$5.00" in (await rig.create(agent="claude")).wait_reason
    assert (await rig.create()).state == task_pb2.TASK_STATE_STARTING

    clock.advance(25 * HOUR)
    await rig.runner.end("2", usage={"input_tokens": 1})
    first = await rig.agents.ListDailyUsage(pb.ListDailyUsageRequest(page_size=1))
    rest = await rig.agents.ListDailyUsage(
        pb.ListDailyUsageRequest(page_token=first.next_page_token)
    )
    [today], [before] = first.daily_usage, rest.daily_usage
    assert (today.account, today.HasField("cost_usd")) == ("claude", False)
    assert (before.account, before.input_tokens, before.cost_usd) == ("codex", 30, 5)


async def test_usage_since_a_time_is_exact_across_midnight(rig, clock):
    await rig.start()
    for id, amount in (("1", 1), ("2", 10), ("3", 100)):
        await rig.begin()
        await rig.runner.end(id, usage={"input_tokens": amount, "cost_usd": amount})
        clock.advance(HOUR if id == "1" else 24 * HOUR)

    since = to_timestamp(clock.now() - 48 * HOUR)
    found = await rig.agents.ListDailyUsage(pb.ListDailyUsageRequest(start_time=since))

    days = [(day.input_tokens, day.cost_usd, day.includes_earlier) for day in found.daily_usage]
    assert days == [(100, 100, False), (10, 10, False)]


async def test_a_window_shows_its_latest_report_until_it_resets(rig, clock):
    def window(percent, age):
        now = clock.now()
        return {"name": "5-hour", "used_percent": percent, "update_time": now - age} | {
            "reset_time": now + HOUR
        }

    await rig.start()
    await rig.begin()
    await rig.runner.report("1", "RUNNING", windows=[window(50, 0 * HOUR)])
    await rig.runner.end("1", windows=[window(20, HOUR)])
    assert [one.used_percent for one in (await account(rig)).windows] == [50]

    clock.advance(HOUR)
    assert not (await account(rig)).windows


async def test_a_task_at_its_cost_limit_is_not_retried(rig):
    await rig.start()
    await rig.begin(max_cost_usd=1, max_retries=3)

    await rig.runner.end("1", "FAILED", failure_code=task_pb2.FAILURE_CODE_COST_LIMIT)

    assert (await rig.get("1")).state == task_pb2.TASK_STATE_FAILED


async def test_both_thresholds_are_checked_before_either_is_saved(rig):
    await rig.start()
    await rig.begin()
    for bad in (49_999, 900_001, -1):
        with refused("INVALID_ARGUMENT", "50,000 to 900,000"):
            await configure(
                rig, task_fresh_start_tokens=60_000, orchestrator_fresh_start_tokens=bad
            )
    defaults = with_etag(pb.AgentSettings(orchestrator_fresh_start_tokens=200_000))
    assert await rig.agents.GetAgentSettings(pb.GetAgentSettingsRequest()) == defaults
    changed = await configure(
        rig, task_fresh_start_tokens=50_000, orchestrator_fresh_start_tokens=0
    )
    assert changed == with_etag(pb.AgentSettings(task_fresh_start_tokens=50_000))
    await rig.runner.ordered("1", lambda order: order.fresh_start_tokens == 50_000)


async def test_crashes_restart_once_a_minute_and_three_in_a_row_fail(rig, clock):
    await rig.start()
    await rig.begin()
    crash = {
        "failure_code": task_pb2.FAILURE_CODE_CRASHED,
        "reason": "It fell.",
        "model_answered": True,
    }
    for number, turns in enumerate([0, 0, 1, 0], start=2):  # A finished turn begins a new count.
        await rig.runner.end("1", "FAILED", turn_count=turns, **crash)
        assert (await rig.get("1")).wait_reason == "its restart comes in 1m: It fell"
        clock.advance(60)
        assert (await rig.runner.assigned("1", number)).task.agent_conversation_id == "talk-1"
    await rig.runner.end("1", "FAILED", **crash)
    failed = await rig.until("1", "FAILED")
    assert failed.end_reason == "It fell. That made 3 crashes or stalls in a row."


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"agent": "shell", "model": "opus"}, "plain command"),
        ({"fallback_agents": ["shell"]}, "coding agents"),
        ({"fallback_agents": ["cluade"]}, "claude"),
        ({"fallback_agents": ["claude"], "model": "opus"}, "one agent"),
        ({"model": "--yolo"}, "dash"),
        ({"max_cost_usd": 0}, "over 0"),
        ({"max_cost_usd": float("nan")}, "over 0"),
        ({"agent": "shell", "max_cost_usd": 1}, "no cost"),
        ({"continuation": {"conversation_id": "x"}}, "agent_conversation_id"),
        ({"pinned_machine": "laptpo"}, "laptop"),
        ({"earliest_start_time": {"seconds": 9}, "latest_start_time": {"seconds": 9}}, "earliest"),
    ],
)
async def test_bad_options_are_refused(rig, fields, words):
    await rig.start()
    with refused("INVALID_ARGUMENT", words):
        await rig.create(**{"agent": "codex", **fields})


async def test_a_new_conversation_does_not_inherit_the_size_of_the_last(rig):
    await rig.start()
    await rig.begin()
    await rig.runner.report("1", "RUNNING", usage={"context_tokens": 90_000}, model_answered=True)

    await rig.runner.end("1", "SUSPENDED", agent_conversation_id="fresh", model_answered=True)

    task = (await rig.runner.assigned("1", 2)).task
    assert (task.agent_conversation_id, task.usage.context_tokens) == ("fresh", 0)


async def test_a_conversation_is_carried_on_by_one_task_at_a_time(rig):
    await rig.start()
    fields = {"agent": "codex", "continuation": {"agent_conversation_id": "abc"}}
    await rig.create(**fields)
    await rig.create(agent="codex", continuation={"agent_conversation_id": "other"})

    with refused("FAILED_PRECONDITION", "Task 1 carries on"):
        await rig.create(**fields)
    await rig.create(**fields, after=["1"])
    with refused("FAILED_PRECONDITION", "--after 3"):
        await rig.create(**fields, after=["1"])
    await rig.runner.assigned("1", 1)
    await rig.runner.end("1")
    await rig.runner.assigned("3", 1)
    await rig.runner.end("3")

    assert (await rig.create(**fields)).id == "4"
    with refused("FAILED_PRECONDITION", "Task 4 carries on"):
        await rig.send("1", "more")
    assert (await rig.get("1")).queued_message_count == 0


async def test_a_task_is_retried_unless_one_that_does_not_wait_for_it_has_its_conversation(rig):
    await rig.start()
    fields = {"agent": "codex", "continuation": {"agent_conversation_id": "abc"}}
    for after in ([], ["1"], ["2"]):
        await rig.create(**fields, after=after)
    await rig.runner.end("1", "FAILED")
    await rig.until("1", "FAILED")

    await rig.retry("1")

    await rig.runner.assigned("1", 2)
    await rig.runner.end("1", "FAILED")
    await rig.until("1", "FAILED")
    await rig.edit("2", after=[])
    with refused("FAILED_PRECONDITION", "wait for its end"):
        await rig.retry("1")
