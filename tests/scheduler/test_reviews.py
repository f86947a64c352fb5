"""Reviews, merges and pull requests."""

import asyncio

import pytest

from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2, workspaces_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from tests.scheduler.branch_statuses import branch_status
from tests.support.checks import eventually, refused

OPEN = {"url": "https://forge.example/1", "state": work_pb2.PULL_REQUEST_STATE_OPEN}


async def listed(rig):
    return list((await rig.reviews.ListReviews(pb.ListReviewsRequest())).reviews)


def merge(rig, id):
    return rig.reviews.MergeTask(pb.MergeTaskRequest(id=id))


async def test_the_checkout_base_and_check_are_settled_when_a_task_is_queued(rig):
    await rig.in_a_repository(slots=0)
    plain = await rig.create(agent="codex")
    assert (plain.checkout, plain.base, plain.check) == (CHECKOUT_WORKTREE, "main", "")
    assert (await rig.create()).checkout == CHECKOUT_IN_PLACE
    assert (await rig.create(checkout=CHECKOUT_WORKTREE)).base == "main"

    rig.runner.findings.project_base, rig.runner.findings.project_check = "dev", "make test"
    filed = await rig.create(agent="codex")
    assert (filed.base, filed.check, filed.max_check_retries) == ("dev", "make test", 3)
    project = {"id": "1", "base": "release", "check": "make"}
    await rig.spaces.UpdateProject(workspaces_pb2.UpdateProjectRequest(project=project))
    by_hand = await rig.create(agent="codex")
    assert (by_hand.base, by_hand.check) == ("release", "make")
    own = await rig.create(agent="codex", base="old", check="")
    assert (own.base, own.check, (await rig.get("1")).base) == ("old", "", "main")


async def test_an_edit_settles_anew_only_what_it_bears_on(rig):
    await rig.in_a_repository(slots=0)
    await rig.create()
    assert (await rig.edit("1", agent="codex")).checkout == CHECKOUT_WORKTREE
    rig.runner.findings.current_branch = "other"
    assert (await rig.edit("1", prompt="more", check="make")).base == "main"
    moved = await rig.edit("1", directory="/b")
    assert (moved.base, moved.check) == ("other", "make")
    assert not (await rig.edit("1", checkout=CHECKOUT_IN_PLACE)).base


@pytest.mark.parametrize(
    ("findings", "fields", "words"),
    [
        ({"repository": False}, {"open_pull_request": True}, "no git repository"),
        ({"current_branch": ""}, {}, "detached"),
        ({}, {"branch": "main"}, "--base"),
        ({}, {"branch": "-f"}, "dash"),
        ({}, {"base": "a..b"}, "git allows"),
        ({}, {"base": "dev", "checkout": CHECKOUT_IN_PLACE}, "in place"),
        ({}, {"agent": "shell", "check": "make"}, "no agent"),
        ({}, {"max_check_retries": 21}, "0 to 20"),
        ({}, {"parent_task": "1"}, "no earlier task"),
    ],
)
async def test_what_cannot_be_had_is_refused(rig, findings, fields, words):
    await rig.in_a_repository()
    for name, value in findings.items():
        setattr(rig.runner.findings, name, value)
    with refused("INVALID_ARGUMENT", words):
        await rig.create(**{"agent": "codex", **fields})


async def test_conflicting_predecessors_hold_a_task_until_one_of_them_changes(rig):
    await rig.in_a_repository()
    ids = [await rig.finish("a"), await rig.finish("a")]
    await rig.create(agent="codex", after=ids)
    assignment = await rig.runner.assigned("3", 1)
    assert [before.branch for before in assignment.predecessors] == ["shiftboss/1", "shiftboss/2"]
    await rig.runner.end("3", "CONFLICTED", reason="Tasks 1 and 2 conflict in a.")
    held = await rig.until("3", "CONFLICT")
    assert (held.wait_reason, held.run_count) == ("Tasks 1 and 2 conflict in a.", 0)
    await rig.send("2", "rebase")
    await rig.runner.assigned("2", 2)
    await rig.runner.end("2", branch_status=branch_status("2", "b"), taken_message="1")
    await rig.runner.assigned("3", 2)


async def test_reviews_name_shared_files_and_their_cap_holds_only_new_work(rig):
    await rig.in_a_repository()
    await rig.finish("a", "b")
    await rig.finish("b", "c")
    await rig.finish()
    await rig.finish("b", directory="/b")
    first, _, unchanged, elsewhere = await listed(rig)
    assert list(first.overlaps) == [pb.Overlap(task="2", paths=["b"], file_count=1)]
    assert unchanged.task.changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES
    assert not elsewhere.overlaps

    cap = workspaces_pb2.UpdateWorkspaceRequest(workspace={"id": "default", "max_unreviewed": 3})
    assert (await rig.spaces.UpdateWorkspace(cap)).unreviewed_count == 3
    assert "3 of 3 unreviewed" in (await rig.create(agent="codex")).wait_reason
    assert (await rig.create()).state == task_pb2.TASK_STATE_STARTING
    await rig.archive("1")
    await rig.until("5", "STARTING")


async def test_only_a_finished_task_with_a_branch_and_a_runner_can_be_merged(rig):
    await rig.in_a_repository()
    await rig.create()
    await rig.begin()
    for id, words in (("1", "in place"), ("2", "no branch")):
        with refused("FAILED_PRECONDITION", words):
            await merge(rig, id)
    await rig.runner.report("2", "RUNNING", branch_status=branch_status("2"))
    await rig.once("2", lambda task: task.worktree)
    with refused("FAILED_PRECONDITION", "is running"):
        await merge(rig, "2")
    await rig.runner.end("2")
    merging = asyncio.ensure_future(merge(rig, "2"))
    await rig.runner.take_op("2", "PREVIEW_MERGE")
    rig.runner.disconnect()
    with refused("UNAVAILABLE", "may have done this already"):
        await merging
    with refused("UNAVAILABLE", "not connected"):
        await merge(rig, "2")


async def test_only_what_was_asked_for_is_pushed_and_a_failed_push_is_tried_again(rig, clock):
    await rig.in_a_repository()
    await rig.finish("a")
    await rig.finish(open_pull_request=True)
    await rig.finish("a", open_pull_request=True)
    await rig.runner.do("3", "PUSH", problem="No route.")
    await rig.once("3", lambda task: task.pull_request.push.problem == "No route.")
    clock.advance(10)
    await rig.runner.do("3", "PUSH", branch_status=branch_status("3", "a", pull_request=OPEN))
    await rig.once("3", lambda task: not task.pull_request.HasField("push"))
    await rig.send("3", "more")
    await rig.runner.assigned("3", 2)
    await rig.runner.end("3", branch_status=branch_status("3", "a", "b"), taken_message="1")
    assert (await rig.runner.take_op("3", "PUSH")).task.pull_request.url == OPEN["url"]
    assert not rig.runner.ops


async def test_a_pull_request_that_is_closed_counts_as_reviewed_by_itself(rig, clock):
    await rig.in_a_repository()
    await rig.finish("a")

    def surveyed():
        clock.advance(300)
        return rig.runner.ops

    await eventually(surveyed)
    closed = {**OPEN, "state": work_pb2.PULL_REQUEST_STATE_CLOSED}
    await rig.runner.do("1", "SURVEY", branch_status=branch_status("1", "a", pull_request=closed))
    task = await rig.once("1", lambda t: t.changes.review_state == work_pb2.REVIEW_STATE_CLOSED)
    assert not (task.HasField("archive_time") or await listed(rig))


async def test_a_task_is_sent_back_once_and_the_runner_does_the_git_work(rig):
    await rig.in_a_repository()
    id = await rig.finish("a")

    for _ in range(2):
        await rig.reviews.SendBackTask(pb.SendBackTaskRequest(id=id, request_id="once"))

    [message] = (await rig.api.ListMessages(scheduler_pb2.ListMessagesRequest(task=id))).messages
    assert "Do not run git" in message.text
    assert (await rig.runner.assigned(id, 2)).task.update_from_base
    await rig.runner.report(id, "RUNNING")
    assert not (await rig.until(id, "RUNNING")).update_from_base


async def test_a_task_with_no_branch_is_not_sent_back(rig):
    await rig.in_a_repository()
    task = await rig.create(agent="codex", checkout=CHECKOUT_IN_PLACE)
    with refused("FAILED_PRECONDITION", "no branch"):
        await rig.reviews.SendBackTask(pb.SendBackTaskRequest(id=task.id))
