"""Agents' approval requests, and their answers."""

import pytest

from shiftboss.scheduler.v1 import approval_pb2, scheduler_pb2, task_pb2, workspaces_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from tests.support.checks import refused

APPROVED, DENIED = approval_pb2.APPROVAL_STATE_APPROVED, approval_pb2.APPROVAL_STATE_DENIED
PLAN = Approval(id="plan", kind=approval_pb2.APPROVAL_KIND_PLAN, title="A plan", detail="1. Do it")


def asking(id, command="npm test", **fields):
    kind = approval_pb2.APPROVAL_KIND_COMMAND
    return Approval(id=id, kind=kind, title=command, command=command, fingerprint=command, **fields)


async def ask(rig, task_id, approval):
    await rig.runner.report(task_id, "RUNNING", approval=approval)
    return await rig.until(task_id, "NEEDS_INPUT")


async def answer_to(rig, task_id, approval_id):
    return (await rig.runner.ordered(task_id, lambda o: o.answer.approval.id == approval_id)).answer


async def allow(rig, *commands):
    project = workspaces_pb2.Project(id="1", allowed_commands=commands)
    return await rig.spaces.UpdateProject(workspaces_pb2.UpdateProjectRequest(project=project))


async def test_an_agent_may_edit_unless_told_otherwise_and_a_command_may_do_anything(rig):
    await rig.start()
    assert (await rig.create(agent="codex")).access == task_pb2.ACCESS_EDIT
    assert (await rig.create(access=task_pb2.ACCESS_ASK)).access == task_pb2.ACCESS_FULL


async def test_a_level_that_the_agent_cannot_honour_is_refused(rig):
    await rig.start()
    rig.runner.findings.access_problem = "codex cannot ask."
    with refused("INVALID_ARGUMENT", "codex cannot ask."):
        await rig.create(agent="codex", access=task_pb2.ACCESS_ASK)


async def test_an_answer_reaches_that_request_and_never_a_later_one(rig):
    await rig.start()
    await rig.begin()
    waiting = await ask(rig, "1", asking("a"))
    assert (waiting.pending_approval.command, waiting.wait_reason) == (
        "npm test",
        "it asks: npm test",
    )
    with refused("INVALID_ARGUMENT", "approval_id"):
        await rig.approve("1", "")
    assert (await rig.approve("1", "a")).state == task_pb2.TASK_STATE_RUNNING
    assert (await answer_to(rig, "1", "a")).approval.state == APPROVED

    await rig.runner.report("1", "RUNNING", approval=asking("a"))  # Sent before the answer came.
    assert (await ask(rig, "1", asking("b"))).pending_approval.id == "b"
    with refused("FAILED_PRECONDITION", "asks something else"):
        await rig.approve("1", "a")
    await rig.deny("1", "b", reason="Use make.")
    answer = await answer_to(rig, "1", "b")
    assert (answer.approval.state, answer.reason) == (DENIED, "Use make.")
    kinds = [scheduler_pb2.TASK_EVENT_KIND_ASKED, scheduler_pb2.TASK_EVENT_KIND_ANSWERED]
    assert [e.approval.id for e in await rig.events(kinds=kinds)] == ["a", "a", "b", "b"]


async def test_always_releases_the_projects_other_tasks_but_not_a_longer_line(rig):
    await rig.start(slots=4)
    for command, directory in (("npm test", "/a"),) * 2 + (
        ("npm test; rm -r .", "/a"),
        ("npm test", "/b"),
    ):
        id = (await rig.begin(directory=directory)).id
        await ask(rig, id, asking(id, command))
    await rig.approve("1", "1", always=True)
    assert await rig.states() == ["RUNNING", "RUNNING", "NEEDS_INPUT", "NEEDS_INPUT"]
    await rig.runner.report("1", "RUNNING", approval=asking("later"))
    assert (await answer_to(rig, "1", "later")).approval.state == APPROVED


@pytest.mark.parametrize("approval", [asking("a", "rm *"), asking("a", truncated=True), PLAN])
async def test_always_keeps_nothing_that_would_allow_more_than_was_shown(rig, approval):
    await rig.start()
    await rig.begin()
    await ask(rig, "1", approval)
    with refused("FAILED_PRECONDITION", "just once"):
        await rig.approve("1", approval.id, always=True)
    assert await rig.states() == ["NEEDS_INPUT"]


@pytest.mark.parametrize("line", ["", "*", "a; b *", "x" * 2001])
async def test_a_bad_allowed_command_is_refused(rig, line):
    await rig.start()
    await rig.create()
    with refused("INVALID_ARGUMENT"):
        await allow(rig, line)


async def test_an_unattended_task_gets_what_is_allowed_and_is_denied_the_rest(rig):
    await rig.start()
    await rig.begin(unattended=True)
    await allow(rig, "npm *")
    await rig.runner.report("1", "RUNNING", approval=asking("a"))
    assert (await answer_to(rig, "1", "a")).approval.state == APPROVED
    await rig.runner.report("1", "RUNNING", approval=asking("b", "curl x"))
    assert (await answer_to(rig, "1", "b")).approval.state == DENIED
    assert (await rig.events())[-1].note == "Denied, since the task is unattended: curl x"
    assert await rig.states() == ["RUNNING"]


async def test_a_late_answer_queues_the_task_and_covers_the_same_request_once(rig):
    await rig.start(slots=1)
    await rig.begin()
    await ask(rig, "1", asking("a"))
    await rig.create()
    await rig.runner.end("1", "SUSPENDED", approval=asking("a"))
    assert await rig.states() == ["NEEDS_INPUT", "STARTING"]
    assert (await rig.approve("1", "a")).state == task_pb2.TASK_STATE_QUEUED
    await rig.runner.end("2")
    handover = (await rig.runner.assigned("1", 2)).handover
    assert (handover.answer.approval.command, handover.mid_turn) == ("npm test", True)

    await ask(rig, "1", asking("b", "git status"))
    await rig.approve("1", "b")
    await rig.runner.report("1", "RUNNING", approval=asking("c"))
    assert (await answer_to(rig, "1", "c")).approval.state == APPROVED
    assert (await ask(rig, "1", asking("d"))).pending_approval.id == "d"


async def test_an_answer_that_crosses_the_end_of_the_process_is_kept(rig):
    await rig.start()
    await rig.begin()
    await ask(rig, "1", asking("a"))
    await rig.deny("1", "a")
    await rig.runner.end("1", "SUSPENDED", approval=asking("a"))
    assert (await rig.runner.assigned("1", 2)).handover.answer.approval.state == DENIED


async def test_a_request_that_timed_out_unheard_is_answered_from_the_list(rig):
    await rig.start()
    await rig.begin()
    await allow(rig, "npm test")
    await rig.runner.end("1", "SUSPENDED", approval=asking("a"))
    assert (await rig.runner.assigned("1", 2)).handover.answer.approval.state == APPROVED


async def test_a_pause_keeps_the_request_open(rig):
    await rig.start()
    await rig.begin()
    await ask(rig, "1", asking("a"))
    await rig.pause("1")
    await rig.runner.end("1", "SUSPENDED", approval=asking("a"))
    assert (await rig.resume("1")).state == task_pb2.TASK_STATE_NEEDS_INPUT
    await rig.pause("1")
    assert (await rig.approve("1", "a")).state == task_pb2.TASK_STATE_PAUSED
    assert (await rig.resume("1")).state == task_pb2.TASK_STATE_STARTING


async def test_cancelling_withdraws_the_request(rig):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1", "SUSPENDED", approval=asking("a"))
    assert not (await rig.cancel("1")).HasField("pending_approval")
    states = [e.approval.state for e in await rig.events() if e.HasField("approval")]
    assert states == [approval_pb2.APPROVAL_STATE_PENDING, approval_pb2.APPROVAL_STATE_WITHDRAWN]


async def test_a_message_about_a_plan_is_sent_only_while_that_plan_is_open(rig):
    await rig.start()
    await rig.begin(plan_only=True)
    await rig.runner.end("1", approval=PLAN)

    with refused("FAILED_PRECONDITION", "is not open"):
        await rig.send("1", "Shorter.", approval_id="earlier")
    for _ in range(2):
        await rig.send("1", "Shorter.", approval_id="plan", request_id="once")
    with refused("FAILED_PRECONDITION", "no request to answer"):
        await rig.send("1", "Longer.", approval_id="plan")

    assert (await rig.get("1")).queued_message_count == 1


async def test_a_plan_is_revised_approved_or_dropped_even_when_unattended(rig):
    await rig.start()
    for id in "12":
        await rig.begin(plan_only=True, unattended=True)
        await rig.runner.end(id, approval=PLAN)
    assert await rig.states() == ["NEEDS_INPUT"] * 2

    await rig.send("1", "Shorter, please.")
    revision = await rig.runner.assigned("1", 2)
    assert (revision.order.message.text, revision.handover.plan_approved) == (
        "Shorter, please.",
        False,
    )
    await rig.runner.end("1", approval=PLAN, taken_message=revision.order.message.id)
    await rig.approve("1", "plan")
    handover = (await rig.runner.assigned("1", 3)).handover
    assert (handover.plan_approved, handover.answer.approval.detail) == (True, PLAN.detail)

    dropped = await rig.deny("2", "plan")
    assert (dropped.state, dropped.end_reason) == (
        task_pb2.TASK_STATE_CANCELLED,
        "Its plan was dropped.",
    )
