"""Several attempts at one prompt."""

import pytest

from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2
from shiftboss_common.contracts.task_states import is_archived
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.merge_steps import enqueue, left, merge, ready, reviews
from tests.support.checks import refused

EACH = {"each": ["claude", "codex", "codex"], "agent": ""}


async def attempt(rig, *sizes, **fields):
    """Start three attempts, and have the first ones succeed with these numbers of lines."""
    first = await rig.create(**EACH | fields)
    for id, lines in zip(first.attempts.tasks, sizes, strict=False):
        await rig.succeed(id, "a", passed=True, added_lines=lines)


async def test_each_agent_gets_an_attempt_and_a_repeat_makes_no_more(rig, repo):
    for _ in range(2):
        assert (await rig.create("once", **EACH)).attempts.tasks == ["1", "2", "3"]
    compared = await rig.reviews.CompareAttempts(pb.CompareAttemptsRequest(id="2"))
    assert [review.task.agent for review in compared.reviews] == EACH["each"]
    assert len(await rig.states()) == 3


async def test_a_later_attempt_is_told_the_commit_that_the_first_started_from(rig):
    await rig.in_a_repository(slots=1)
    await rig.create(**EACH)
    await rig.succeed("1", "a", start_commit="first")
    assert (await rig.runner.assigned("2", 1)).task.attempts.start_commit == "first"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"each": ["claude"]}, "2 to 8 agents"),
        ({"each": ["claude"] * 9}, "2 to 8 agents"),
        ({"each": ["claude", "nobody"]}, 'no agent "nobody"'),
        ({"agent": "claude"}, "leave agent out"),
        ({"model": "opus"}, "belongs to one agent"),
        ({"checkout": work_pb2.CHECKOUT_IN_PLACE}, "work in place"),
        ({"branch": "topic"}, "branch of its own"),
        ({"open_pull_request": True}, "would open a pull request"),
    ],
)
async def test_attempts_that_cannot_be_are_refused_whole(rig, fields, message):
    await rig.in_a_repository()
    with refused("INVALID_ARGUMENT", message):
        await rig.create(**EACH | fields)
    assert not await rig.states()


async def test_only_the_best_is_ready_and_only_once_all_have_ended(rig, repo):
    await attempt(rig, 30, 10)
    assert not await ready(rig)
    await rig.succeed("3", "a", added_lines=1)  # The smallest, but unchecked.
    assert await ready(rig) == ["2"]
    assert (await reviews(rig))[0].hold == "gives way to attempt 2"
    outcomes = await enqueue(rig, "1", "2", "3", only_ready=True)
    assert [one.queued for one in outcomes] == [False, True, False]


async def test_merging_one_archives_the_others_and_dependants_follow_it(rig, repo):
    await attempt(rig, 30, 10)
    assert "shiftboss compare 1" in (await rig.create(after=["1"])).wait_reason
    first, second = await enqueue(rig, "2", "1")
    assert (first.queued, second.problem_code) == (True, "OTHER_ATTEMPT")
    await left(rig, "2")

    for id in "123":
        task = await rig.get(id)
        assert is_archived(task) and task.attempts.chosen == "2"
    assert (await rig.runner.assigned("4", 1)).predecessors[0].task == "2"
    assert (await rig.create(after=["1", "3"])).after == ["2"]
    with refused("FAILED_PRECONDITION", "shiftboss revert 2"):
        await merge(rig, "1")


async def test_archiving_all_others_chooses_the_last(rig, repo):
    await attempt(rig, 1, 2, 3)
    await rig.create(after=["1"])
    await rig.archive("1")
    assert (await rig.get("4")).state == task_pb2.TASK_STATE_QUEUED
    await rig.archive("2")
    assert (await rig.runner.assigned("4", 1)).predecessors[0].task == "3"


async def test_a_dependant_is_stuck_only_once_no_attempt_is_left(rig, repo):
    await attempt(rig)
    await rig.create(after=["1"])
    for id in "123":
        assert (await rig.get("4")).wait_code == task_pb2.WAIT_CODE_DEPENDENCY
        await rig.runner.end(id, "FAILED", branch_status=branch_status(id))
    assert (await rig.get("4")).wait_code == task_pb2.WAIT_CODE_DEPENDENCY_FAILED


async def test_auto_merge_lands_the_best_attempt_alone(rig, repo):
    await attempt(rig, 30, 10, auto_merge=True)
    await rig.once("1", lambda task: task.merge.reason == "It waits for attempt 3.")
    await rig.succeed("3", "a", passed=True, added_lines=20)
    await left(rig, "1", "2", "3")
    assert repo.base == ["2"] and not await reviews(rig)


async def test_a_batch_names_the_entry_of_each_attempt_and_a_name_stands_for_all(rig, repo):
    entries = [
        {"name": "first", "task": {"each": ["claude", "codex"]}},
        {"task": {"after": ["first"]}},
    ]
    defaults = {"prompt": "work", "agent": "claude", "directory": "/a"}
    request = scheduler_pb2.BatchCreateTasksRequest(entries=entries, defaults=defaults)
    outcomes = (await rig.api.BatchCreateTasks(request)).outcomes
    assert [(one.id, one.entry) for one in outcomes] == [("1", 0), ("2", 0), ("3", 1)]
    assert "the attempt that is merged" in outcomes[2].reason


async def test_a_paused_dependant_follows_the_choice_too(rig, repo):
    await attempt(rig, 1, 2, 3)
    await rig.create(after=["1"])
    await rig.pause("4")
    await merge(rig, "2")
    await rig.resume("4")
    assert (await rig.runner.assigned("4", 1)).predecessors[0].task == "2"


async def test_deleting_all_others_chooses_the_last(rig, repo):
    await attempt(rig, 1, 2, 3)
    await rig.create(after=["1"])
    for id in "23":
        await rig.api.DeleteTask(scheduler_pb2.DeleteTaskRequest(id=id))
    assert (await rig.runner.assigned("4", 1)).predecessors[0].task == "1"


async def test_an_attempt_that_is_the_same_as_the_chosen_one_has_not_won(rig, repo):
    await attempt(rig, 1, 1, 3)
    repo.holds.add("TEARDOWN")
    await merge(rig, "2")
    await rig.runner.do("1", "TEARDOWN", branch_status=branch_status("1", "a", merge_commit="m"))
    await rig.once("1", lambda task: task.changes.merge_commit)
    assert (await rig.create(after=["3"])).after == ["2"]

    await rig.reviews.RevertTask(pb.RevertTaskRequest(id="2"))
    assert (await enqueue(rig, "3", validate_only=True))[0].queued
