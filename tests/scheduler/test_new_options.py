"""Options that come with a retry or a message, and tasks that go to another agent."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import approval_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.agents_pb2 import ListDailyUsageRequest, ResumeAccountRequest
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL
from shiftboss_common.text.units import GIB
from shiftboss_scheduler.decide.fallbacks import NEAR_RESET
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.test_accounts import HOUR, hit_limit
from tests.scheduler.test_approvals import PLAN
from tests.scheduler.test_follow_ups import handed
from tests.support.checks import refused

BOTH = {"agent": "claude", "fallback_agents": ["codex"]}


async def retry(rig, id, mask=(), **options):
    request = scheduler_pb2.RetryTaskRequest(id=id, options=options, update_mask={"paths": mask})
    return await rig.api.RetryTask(request)


async def messages(rig, id):
    page = await rig.api.ListMessages(scheduler_pb2.ListMessagesRequest(task=id))
    return list(page.messages)


async def test_a_retry_starts_with_its_new_options_and_keeps_the_rest(rig):
    await rig.start()
    await rig.create(memory_limit_bytes=GIB, env={"A": "1", "B": "2"}, unattended=True)
    await rig.runner.end("1", "FAILED")
    with refused(
        "FAILED_PRECONDITION", "--memory-limit cannot apply; give it to `shiftboss retry 1`"
    ):
        await rig.edit("1", memory_limit_bytes=2 * GIB)

    await retry(rig, "1", memory_limit_bytes=2 * GIB, env={"B": "3"})

    task = (await rig.runner.assigned("1", 2)).task
    assert (task.memory_limit_bytes, task.env, task.unattended) == (
        2 * GIB,
        {"A": "1", "B": "3"},
        True,
    )
    await rig.runner.end("1", "FAILED")
    await retry(rig, "1", ["memory_limit_bytes", "env"])
    task = (await rig.runner.assigned("1", 3)).task
    assert (task.memory_limit_bytes, task.env) == (0, {})


async def test_an_option_that_cannot_apply_is_named_and_nothing_changes(rig):
    await rig.in_a_repository()
    await rig.begin()
    await rig.runner.end("1", "FAILED", branch_status=branch_status("1", "a.py"))
    await rig.create()
    before = await rig.get("1")

    for options, words in [
        ({"base": "other"}, "has its branch, so --base cannot apply"),
        ({"after": ["2"]}, "would not get their work, so --after cannot apply"),
        ({"skip_queue": True}, "--skip-queue cannot apply; use --priority urgent"),
        ({"agent": "shell"}, "has run as a prompt for an agent, so --agent cannot apply"),
    ]:
        with refused("FAILED_PRECONDITION", words):
            await retry(rig, "1", max_retries=3, **options)
        with refused("FAILED_PRECONDITION", words):
            await rig.send("1", "more", options={"max_retries": 3, **options})
    with refused("INVALID_ARGUMENT", "claude"):
        await retry(rig, "1", agent="cluade")
    with refused("INVALID_ARGUMENT", "empty"):
        await rig.send("1", " ", options={"max_retries": 3})

    assert await rig.get("1") == before
    assert (await retry(rig, "1", base="main")).state == task_pb2.TASK_STATE_STARTING


async def test_a_batch_retries_those_that_its_options_apply_to(rig):
    await rig.start(slots=3)
    await rig.create()
    for _ in range(2):
        await rig.begin()
    for id in "12":
        await rig.runner.end(id, "FAILED")

    request = scheduler_pb2.BatchControlTasksRequest(ids="123", retry={"options": {"model": "big"}})
    command, failed, running = (await rig.api.BatchControlTasks(request)).outcomes

    assert "A shell task is a plain command" in command.refusal
    assert (failed.refusal, failed.task.model) == ("", "big")
    assert "only a failed or cancelled" in running.refusal and not running.task.pending_options
    assert await rig.states() == ["FAILED", "STARTING", "RUNNING"]


async def test_a_new_agent_gets_the_follow_ups_and_an_account_and_not_the_old_model(rig):
    await rig.start()
    await rig.begin(model="gpt", effort="high")
    await rig.send("1", "in blue")
    await rig.runner.report("1", "RUNNING", between_turns=True)
    usage = {"output_tokens": 7}
    await rig.runner.end(
        "1", taken_message=await handed(rig, "in blue"), steps=["Did: paint"], usage=usage
    )

    await rig.send("1", "now the door", options={"agent": "claude"})

    given = await rig.runner.assigned("1", 2)
    task, handover = given.task, given.handover
    assert (task.agent, task.agent_conversation_id, task.model, task.effort) == (
        "claude",
        "",
        "",
        "",
    )
    assert (handover.former.agent, handover.steps) == ("codex", ["Did: paint"])
    assert (handover.later_messages, given.order.message.text) == (["in blue"], "now the door")
    await rig.runner.end("1", taken_message=given.order.message.id, usage={"output_tokens": 5})
    days = (await rig.agents.ListDailyUsage(ListDailyUsageRequest())).daily_usage
    assert {day.account: day.output_tokens for day in days} == {"codex": 7, "claude": 5}


async def test_a_second_account_keeps_the_model_and_is_told_why_the_first_failed(rig):
    await rig.start(agents=["claude", "work"], agent_kinds={"work": "claude"})
    await rig.begin(agent="claude", model="opus")
    await rig.runner.end("1", "FAILED", reason="It broke.", model_answered=True)

    await retry(rig, "1", agent="work")

    given = await rig.runner.assigned("1", 2)
    assert (given.task.account, given.task.model) == ("work", "opus")
    assert given.handover.former.reason == "It failed: It broke."


async def test_a_new_agent_replaces_the_whole_list(rig):
    await rig.start(agents=["claude", "codex", "work"], agent_kinds={"work": "claude"})
    await rig.begin(agent="claude", fallback_agents=["work"])
    await rig.runner.end("1", "FAILED")

    task = await retry(rig, "1", agent="codex")

    assert (task.agent, task.fallback_agents) == ("codex", [])


async def test_a_running_task_keeps_its_options_until_its_turn_ends(rig):
    await rig.start()
    await rig.begin()
    secret = {"env": {"API_TOKEN": "hunter2hunter2"}}
    await rig.send("1", "use hunter2hunter2", options={"access": ACCESS_ASK, **secret})
    task = await rig.send("1", "and more", options={"agent": "claude"})

    assert (task.agent, task.access) == ("codex", ACCESS_EDIT)
    assert {"access", "agent", "env"} <= set(task.pending_options)
    assert "hunter2" not in str(await messages(rig, "1"))
    await rig.runner.desired("1", "PAUSE_AFTER_TURN")
    # Lifting a pause takes back the order to stop, but the old run still gets no message.
    await rig.pause("1")
    await rig.resume("1")
    await rig.runner.report("1", "RUNNING", between_turns=True)
    await rig.runner.end("1")
    assert not any(order.message.id for order in rig.runner.orders.values())

    given = await rig.runner.assigned("1", 2)
    assert (given.task.agent, given.task.access, given.task.env) == (
        "claude",
        ACCESS_ASK,
        secret["env"],
    )
    assert (given.order.message.text, given.task.pending_options) == ("use hunter2hunter2", [])


async def test_pending_options_go_with_their_message(rig):
    await rig.start()
    await rig.begin()
    await rig.send("1", "more", options={"check": "false"})
    [message] = await messages(rig, "1")
    await rig.api.DeleteMessage(scheduler_pb2.DeleteMessageRequest(task="1", id=message.id))

    await rig.runner.end("1")

    task = await rig.get("1")
    assert (task.state, task.check, task.pending_options) == (task_pb2.TASK_STATE_SUCCEEDED, "", [])


async def test_a_withdrawn_message_takes_its_options_along_and_leaves_those_of_others(rig):
    await rig.start()
    await rig.begin()
    await rig.send("1", "carefully", options={"access": ACCESS_ASK})
    await rig.send("1", "freely", options={"access": ACCESS_FULL, "sandbox": SANDBOX_MODE_OFF})
    await rig.send("1", "and more")

    with refused("FAILED_PRECONDITION", "withdraw message 2 first"):
        await rig.api.DeleteMessage(scheduler_pb2.DeleteMessageRequest(task="1", id="1"))
    await rig.api.DeleteMessage(scheduler_pb2.DeleteMessageRequest(task="1", id="2"))
    await rig.runner.end("1")

    task = (await rig.runner.assigned("1", 2)).task
    assert (task.access, task.sandbox) == (ACCESS_ASK, SANDBOX_MODE_ON)


async def test_an_agent_that_is_to_plan_again_is_not_told_to_carry_out_the_old_plan(rig):
    await rig.start()
    await rig.begin(plan_only=True)
    await rig.runner.end("1", approval=PLAN)
    await rig.approve("1", PLAN.id)
    assert (await rig.runner.assigned("1", 2)).handover.HasField("answer")

    await rig.send("1", "think again", options={"plan_only": True}, now=True)
    await rig.runner.end("1", "SUSPENDED")

    handover = (await rig.runner.assigned("1", 3)).handover
    assert (handover.plan_approved, handover.HasField("answer")) == (False, False)


async def test_a_retry_gives_a_new_agent_the_findings_that_the_old_one_failed_at(rig):
    await rig.in_a_repository()
    await rig.finish("a", agent="codex", reviewer="claude")
    verdict = {"summary": "Line 3 leaks.", "findings": [{"text": "Close it."}]}
    await rig.runner.end("2", verdict=verdict)
    findings = (await rig.runner.assigned("1", 2)).order.message
    assert "Close it." in findings.text
    await rig.runner.end("1", "FAILED", taken_message=findings.id)

    await retry(rig, "1", agent="claude")

    assert (await rig.runner.assigned("1", 3)).handover.open_message == findings.text


async def test_a_repeated_message_changes_no_option_again(rig):
    await rig.start(slots=0)
    await rig.create(agent="codex")
    await rig.send("1", "more", options={"max_retries": 1}, request_id="once")
    await rig.edit("1", max_retries=2)
    task = await rig.send("1", "more", options={"max_retries": 1}, request_id="once")
    assert (task.max_retries, task.queued_message_count) == (2, 1)


@pytest.mark.parametrize(
    ("mask", "options", "expected"),
    [
        ([], {"access": ACCESS_FULL}, SANDBOX_MODE_ON),
        (["access", "sandbox"], {"access": ACCESS_FULL}, SANDBOX_MODE_ON),
        ([], {"sandbox": SANDBOX_MODE_OFF}, SANDBOX_MODE_OFF),
    ],
)
async def test_work_from_a_sandbox_leaves_it_only_when_told_to(rig, mask, options, expected):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1", "FAILED", sandboxed=True)
    await retry(rig, "1", mask, **options)
    assert (await rig.runner.assigned("1", 2)).task.sandbox == expected


async def test_full_access_keeps_the_sandbox_of_a_run_that_has_not_reported_yet(rig):
    await rig.start()
    await rig.create(agent="codex")
    await rig.send("1", "more", options={"access": ACCESS_FULL}, now=True)
    await rig.runner.desired("1", "PAUSE_SOON")
    await rig.runner.end("1", "SUSPENDED", sandboxed=True)
    task = (await rig.runner.assigned("1", 2)).task
    assert (task.access, task.sandbox) == (ACCESS_FULL, SANDBOX_MODE_ON)


async def test_a_new_agent_is_not_left_with_the_old_ones_request(rig):
    await rig.start()
    await rig.begin()
    asked = {"id": "a", "kind": approval_pb2.APPROVAL_KIND_COMMAND, "command": "make"}
    await rig.runner.end("1", "SUSPENDED", approval=asked, model_answered=True)
    assert await rig.states() == ["NEEDS_INPUT"]

    task = await rig.edit("1", agent="claude")

    assert (task.state, task.HasField("pending_approval")) == (task_pb2.TASK_STATE_STARTING, False)


async def test_a_parked_task_goes_on_once_it_is_given_another_agent(rig):
    await rig.start()
    await rig.begin(agent="claude")
    await hit_limit(rig, "1")
    await rig.edit("1", **BOTH)
    given = await rig.runner.assigned("1", 2)
    assert (given.task.agent, given.handover.former.agent) == ("codex", "claude")


async def test_at_a_far_limit_the_next_agent_takes_over_and_keeps_the_task(rig, clock):
    await rig.start()
    await rig.begin(**BOTH)
    await hit_limit(rig, "1", NEAR_RESET + timedelta(seconds=1))

    given = await rig.runner.assigned("1", 2)
    assert (given.task.agent, given.task.account, given.task.agent_conversation_id) == (
        "codex",
        "codex",
        "",
    )
    assert (given.handover.former.reason, given.handover.mid_turn) == (
        "It met a usage limit.",
        True,
    )
    await rig.runner.end("1", agent_conversation_id="second")
    clock.advance(HOUR)
    await rig.send("1", "more")
    later = await rig.runner.assigned("1", 3)
    assert (later.task.agent_conversation_id, later.handover.former.agent) == ("second", "")


async def test_a_near_limit_is_waited_out(rig, clock):
    await rig.start()
    await rig.begin(**BOTH)
    await hit_limit(rig, "1", NEAR_RESET)
    assert (await rig.resume("1")).wait_code == task_pb2.WAIT_CODE_USAGE_LIMIT
    clock.advance(NEAR_RESET)
    assert (await rig.runner.assigned("1", 2)).task.agent_conversation_id == "talk-1"


async def test_a_limit_with_no_reset_time_is_far_once_it_outlasts_two_tries(rig, clock):
    await rig.start()
    await rig.begin(**BOTH)
    for number, minutes in [(2, 5), (3, 10)]:
        await hit_limit(rig, "1", None, answered=number == 2)
        clock.advance(timedelta(minutes=minutes))
        assert (await rig.runner.assigned("1", number)).task.agent == "claude"
    await hit_limit(rig, "1", None, answered=False)
    assert (await rig.runner.assigned("1", 4)).task.agent == "codex"


async def test_if_the_next_agent_is_limited_too_the_task_keeps_its_conversation(rig, clock):
    await rig.start()
    await rig.begin(**BOTH)
    await hit_limit(rig, "1", HOUR)
    await rig.runner.assigned("1", 2)
    await rig.runner.report("1", "RUNNING", agent_conversation_id="unanswered")
    await hit_limit(rig, "1", 2 * HOUR, answered=False)
    assert (await rig.get("1")).wait_code == task_pb2.WAIT_CODE_USAGE_LIMIT

    clock.advance(HOUR)

    given = await rig.runner.assigned("1", 3)
    assert (given.task.agent, given.task.agent_conversation_id) == ("claude", "talk-1")
    assert (given.handover.former.agent, given.handover.mid_turn) == ("", True)


async def test_a_task_that_waits_for_both_takes_the_one_that_becomes_free(rig):
    await rig.start()
    await rig.begin()
    await rig.begin(**BOTH)
    await hit_limit(rig, "1", 2 * HOUR)
    await rig.cancel("1")
    await hit_limit(rig, "2", HOUR)
    assert await rig.states() == ["CANCELLED", "QUEUED"]

    await rig.agents.ResumeAccount(ResumeAccountRequest(id="codex"))

    assert (await rig.runner.assigned("2", 2)).task.agent == "codex"
