"""Flags, readiness, and what they let into the merge queue."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import approval_pb2, flag_pb2, merge_pb2, task_pb2
from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, COLUMN_NOW
from shiftboss.scheduler.v1.comments_pb2 import CreateCommentRequest
from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
from shiftboss.scheduler.v1.sandbox_pb2 import BLOCKED_KIND_HOST, BLOCKED_KIND_READ
from shiftboss_common.contracts.flags import word_for
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.merge_steps import enqueue, in_state, left, merge, ready, reviews
from tests.support.checks import refused

DEPENDENCIES = flag_pb2.FLAG_KIND_DEPENDENCIES
PASSED = {"check_result": {"passed": True}}


def weakened(*tests):
    evidence = [{"path": "test_a.py", "text": name} for name in tests]
    return {
        "kind": flag_pb2.FLAG_KIND_TESTS_WEAKENED,
        "summary": "removes tests",
        "evidence": evidence,
        "evidence_count": len(tests),
    }


async def kinds(rig, id):
    review = await rig.reviews.GetReview(pb.GetReviewRequest(id=id))
    return [word_for(flag.kind) for flag in review.flags]


async def be_denied(rig, id):
    asked = {
        "id": f"ask-{id}",
        "kind": approval_pb2.APPROVAL_KIND_COMMAND,
        "command": "make deploy",
    }
    await rig.runner.report(id, "RUNNING", approval=asked)
    await rig.once(id, lambda task: task.denials)


@pytest.mark.parametrize(
    ("state", "status", "report", "expected"),
    [
        ("SUCCEEDED", {}, PASSED, []),
        ("SUCCEEDED", {}, {}, ["unchecked"]),
        ("SUCCEEDED", {"flags": [weakened("test_x")]}, PASSED, ["tests-weakened"]),
        ("SUCCEEDED", {"changes": {"file_count": 0}}, {}, ["no-change"]),
        ("SUCCEEDED", {"changes": {"conflicting_paths": ["a"]}}, PASSED, ["conflict"]),
        (
            "SUCCEEDED",
            {},
            PASSED | {"blocked": [{"kind": BLOCKED_KIND_HOST, "target": "a.test"}]},
            ["denied"],
        ),
        ("SUCCEEDED", {}, PASSED | {"blocked": [{"kind": BLOCKED_KIND_READ, "target": "/a"}]}, []),
        ("STOPPED", {}, {}, ["interrupted", "unchecked"]),
        (
            "FAILED",
            {},
            {"failure_code": task_pb2.FAILURE_CODE_TIMED_OUT},
            ["interrupted", "unchecked"],
        ),
        (
            "FAILED",
            {},
            {"failure_code": task_pb2.FAILURE_CODE_CHECK_FAILED, "check_result": {"passed": False}},
            ["check-failed"],
        ),
    ],
)
async def test_only_work_without_a_flag_is_ready(rig, state, status, report, expected):
    await rig.in_a_repository()
    await rig.begin()
    await rig.runner.end("1", state, branch_status=branch_status("1", "a", **status), **report)
    assert await kinds(rig, "1") == expected
    assert await ready(rig) == ([] if expected else ["1"])


async def test_a_diff_that_was_not_scanned_is_not_ready(rig):
    await rig.in_a_repository()
    await rig.begin()
    await rig.succeed("1", "a", passed=True, scan=None)
    [review] = await reviews(rig)
    assert (review.group, review.ready) == (pb.REVIEW_GROUP_NEEDS_A_LOOK, False)
    assert "scanned" in review.hold


async def test_a_command_relies_on_the_check_of_the_merge_queue(rig):
    await rig.in_a_repository()
    await rig.finish("a", agent="shell", base="main")
    assert await kinds(rig, "1") == ["unchecked"]
    rig.runner.findings.project_check = "make test"
    await rig.finish("b", check="")
    assert (await kinds(rig, "1"), await kinds(rig, "2")) == ([], ["unchecked"])


async def test_a_denied_task_is_not_done_until_a_person_has_answered_it(rig):
    await rig.in_a_repository()
    await rig.begin(unattended=True)
    await be_denied(rig, "1")
    await rig.succeed("1")
    [review] = await reviews(rig)
    assert [flag.summary for flag in review.flags] == ["was denied make deploy", "changed nothing"]
    assert review.task.column == COLUMN_NOW

    await rig.send("1", "never mind")
    taken = (await rig.runner.assigned("1", 2)).order.message.id
    await rig.runner.end("1", branch_status=branch_status("1"), taken_message=taken)
    assert (await kinds(rig, "1"), (await rig.get("1")).column) == (["no-change"], COLUMN_DONE)


async def test_work_on_top_of_flagged_or_rejected_work_is_not_ready(rig):
    await rig.in_a_repository()
    await rig.finish("a", passed=True, flags=[weakened("test_x")])
    await rig.finish(after=["1"])
    await rig.finish("b", passed=True, after=["2"])
    await rig.finish("c", passed=True)
    await rig.finish("d", passed=True, after=["4"])
    assert await ready(rig) == ["4", "5"]
    assert (await reviews(rig))[2].hold == "builds on task 1, which is flagged: removes tests"

    await rig.archive("4")
    assert (await reviews(rig))[-1].hold == "builds on task 4, which is archived"


async def test_auto_merge_lands_only_what_is_ready_or_accepted(rig, repo):
    changed = [{"kind": DEPENDENCIES, "summary": "changes uv.lock"}]
    await rig.finish("a", auto_merge=True, passed=True, flags=changed)
    await rig.finish("b", auto_merge=True)
    await rig.finish(
        "c", auto_merge=True, passed=True, flags=changed, accepted_flags=[DEPENDENCIES]
    )
    first, second, _ = await left(rig, "1", "2", "3")
    assert (repo.base, first.refusal_code, second.refusal_code) == (["3"], "NOT_READY", "NOT_READY")
    assert "changes uv.lock" in first.reason

    await merge(rig, "1")
    assert repo.base == ["3", "1"]


async def test_unfinished_work_cannot_be_accepted_in_advance(rig):
    await rig.in_a_repository()
    with refused("INVALID_ARGUMENT", "check-failed cannot be accepted"):
        await rig.create(accepted_flags=[flag_pb2.FLAG_KIND_CHECK_FAILED])


async def test_only_ready_refuses_the_flagged_and_what_builds_on_them(rig, repo):
    await rig.finish("a", passed=True, flags=[weakened("test_x")])
    await rig.finish("b", passed=True, after=["1"])
    await rig.finish("c", passed=True)
    await rig.finish("d", passed=True)
    repo.late_paths["4"] = ["notes.txt"]
    outcomes = await enqueue(rig, "2", "3", "4", only_ready=True)
    assert [(one.task.id, one.queued) for one in outcomes] == [
        ("2", False),
        ("3", True),
        ("4", False),
    ]
    await left(rig, "3")
    assert repo.base == ["3"]


async def test_work_that_breaks_the_base_is_flagged_and_no_longer_ready(rig, repo):
    await rig.finish("a", passed=True)
    await rig.finish("b", passed=True)
    repo.passes = lambda ids: not {"1", "2"} <= set(ids)
    await enqueue(rig, "1", "2", only_ready=True)
    await left(rig, "1", "2")
    assert (repo.base, await kinds(rig, "2"), await ready(rig)) == (["1"], ["check-failed"], [])


@pytest.mark.parametrize(
    ("before", "after", "lands"),
    [
        ([], [weakened("test_x")], False),
        ([weakened("test_x")], [weakened("test_x")], True),
        ([weakened("test_x")], [weakened("test_y")], False),
    ],
)
async def test_a_mend_lands_only_with_the_flags_that_were_known(rig, repo, before, after, lands):
    await rig.finish("a", passed=True, flags=before)
    repo.passes = lambda ids: "1" not in ids
    await enqueue(rig, "1", send_back=True)
    await in_state(rig, "1", "SENT_BACK")
    repo.passes, repo.base = (lambda ids: True), ["0"]
    await repo.mend("1", 2, "a", flags=after)
    [entry] = await left(rig, "1")
    assert (entry.state == merge_pb2.MERGE_STATE_LANDED) == lands
    assert entry.refusal_code == ("" if lands else "NOT_READY")


async def test_a_conflict_alone_is_ready_once_mended(rig):
    await rig.in_a_repository()
    for id, flags in (("1", []), ("2", [weakened("test_x")])):
        await rig.begin()
        await rig.succeed(id, "a", passed=True, flags=flags, conflicting_paths=["a"])
    assert [review.ready_once_mended for review in await reviews(rig)] == [True, False]


async def test_the_summary_covers_the_time_since_the_last_review(rig, repo, clock):
    await rig.finish("a", auto_merge=True, passed=True)
    await left(rig, "1")
    await rig.begin()
    await rig.runner.end("3", "FAILED", usage={"input_tokens": 100, "cost_usd": 1.0})
    evening = await rig.reviews.StartReview(pb.StartReviewRequest())
    assert (evening.landed_tasks, evening.usage.cost_usd, evening.stuck_count) == (["1"], 1.0, 1)
    clock.advance(8 * 3600)

    landed = await rig.finish("b", auto_merge=True, passed=True)
    await left(rig, landed)
    await rig.finish("c", passed=True)
    await rig.finish("d")
    limited = (await rig.begin()).id
    used, reset = {"input_tokens": 30, "cost_usd": 0.5}, clock.now() + timedelta(hours=3)
    await rig.runner.end(limited, "LIMITED", usage=used, reset_time=reset)
    blocked = (await rig.create(agent="shell", after=["3"])).id
    await rig.create(agent="shell", after=[limited])
    for _ in range(2):  # A second look in the same morning tells of the same night.
        morning = await rig.reviews.StartReview(pb.StartReviewRequest())
        assert (morning.landed_tasks, morning.ready_count, morning.needs_a_look_count) == (
            [landed],
            1,
            1,
        )
        assert (morning.usage.input_tokens, morning.usage.cost_usd) == (30, 0.5)
        stuck = [(one.task, one.cause) for one in morning.stuck_tasks]
        assert stuck == [(limited, "usage limit"), (blocked, "dependency failed")]
        assert morning.unfinished_count == 1
        clock.advance(600)


async def test_sending_a_conflict_back_answers_no_denial(rig):
    await rig.in_a_repository()
    await rig.begin(unattended=True)
    await be_denied(rig, "1")
    await rig.succeed("1", "a", passed=True, conflicting_paths=["a"])
    assert (await rig.reviews.SendBackTask(pb.SendBackTaskRequest(id="1"))).denials


async def test_a_task_that_comes_along_still_lands_only_if_it_is_ready(rig, repo):
    await rig.finish("a", passed=True)
    await rig.finish("b", passed=True, after=["1"])
    repo.holds.add("PLAN_MERGES")
    await enqueue(rig, "1", only_ready=True)
    await enqueue(rig, "2")
    assert [(await rig.get(id)).merge.only_ready for id in "12"] == [True, False]


async def test_a_cancelled_merge_is_not_queued_again_by_the_reviewers_findings(rig, repo):
    await rig.finish("a", passed=True, auto_merge=True, reviewer="codex")
    task = await rig.reviews.CancelMerge(pb.CancelMergeRequest(id="1"))
    assert not task.auto_merge


async def test_an_unsent_comment_or_a_later_commit_holds_a_task_back(rig):
    await rig.in_a_repository()
    for path in "ab":
        await rig.finish(path, passed=True)
    comments = CommentServiceStub(rig.host.link("scheduler").channel)
    await comments.CreateComment(CreateCommentRequest(task="1", comment={"text": "Why?"}))
    refreshing = rig.reviews.RefreshReviews(pb.RefreshReviewsRequest())
    await rig.runner.do("1", "SURVEY", branch_status=branch_status("1", "a"))
    moved = branch_status("2", "b", changes={"head_commit": "later"})
    await rig.runner.do("2", "SURVEY", branch_status=moved)
    await refreshing
    holds = [review.hold for review in await reviews(rig)]
    assert holds == ["has comments that you have not sent", "has commits from after its run"]


async def test_a_mend_that_was_not_scanned_does_not_land(rig, repo):
    await rig.finish("a", passed=True)
    repo.conflicts = lambda id, ids: ["a"]
    await enqueue(rig, "1", send_back=True)
    taken = (await rig.runner.assigned("1", 2)).order.message.id
    repo.conflicts, status = (lambda id, ids: []), branch_status("1", "a", changes={"scan": None})
    await rig.runner.end("1", branch_status=status, taken_message=taken)
    assert [entry.refusal_code for entry in await left(rig, "1")] == ["NOT_READY"]


async def test_a_failed_check_is_flagged_with_the_lines_that_name_the_failure(rig):
    await rig.in_a_repository()
    await rig.begin()
    result = {"output": "FAIL: test_total\nTraceback\n...\n----\nRan 9 tests\nFAILED (failures=1)"}
    failed = {"failure_code": task_pb2.FAILURE_CODE_CHECK_FAILED, "check_result": result}
    await rig.runner.end("1", "FAILED", branch_status=branch_status("1", "a"), **failed)
    [flag] = (await reviews(rig))[0].flags
    assert [one.text for one in flag.evidence] == ["FAIL: test_total", "FAILED (failures=1)"]
