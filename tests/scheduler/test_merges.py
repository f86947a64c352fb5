"""The merge queue's rules, against a model of the repository."""

import asyncio
from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import machines_pb2, merge_pb2, scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_common.db.storage import open_database
from shiftboss_common.loops import in_background
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.restoring import adapt_data
from shiftboss_scheduler.service import MIGRATIONS
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.merge_steps import enqueue, in_state, left, listed, merge
from tests.scheduler.model_repo import ModelRepo, tree_of
from tests.support.checks import eventually, refused


async def finish(rig, count, **fields):
    return [await rig.finish(f"file-{n}", **fields) for n in range(count)]


async def test_one_check_lands_a_batch_in_the_order_given_and_leaves_no_task_to_look_at(rig, repo):
    await finish(rig, 3)
    await enqueue(rig, "3", "1", "2")
    await left(rig, "1", "2", "3")

    [check] = repo.checks
    assert (repo.base, check.prompt) == (["3", "1", "2"], "make test")
    assert check.title == "Check main with tasks 3, 1 and 2"
    assert not await rig.states() and not await listed(rig)
    assert [task.id for task in await listed(rig, ended=True)] == ["2", "1", "3"]
    with refused("FAILED_PRECONDITION", "check of the merge queue"):
        await rig.unarchive(check.id)


async def test_a_culprit_is_confirmed_in_a_fresh_worktree_and_the_rest_land(rig, repo):
    ids = await finish(rig, 4)
    repo.passes = lambda ids: "2" not in ids
    await enqueue(rig, *ids)
    _, culprit, *_ = await left(rig, *ids)

    assert (repo.base, culprit.refusal_code) == (["1", "3", "4"], "CHECK_FAILED")
    confirming = await rig.get(culprit.check_task)
    assert confirming.merge_check.fresh and "1 failed" in culprit.check_output
    assert f"`shiftboss logs {confirming.id}`" in culprit.reason
    assert not is_archived(await rig.get("2"))

    repo.passes = lambda ids: True  # A person has mended the machine.
    assert is_archived(await merge(rig, "2"))


async def test_a_base_that_fails_already_blames_and_sends_back_nobody(rig, repo):
    ids = await finish(rig, 2)
    repo.passes = lambda ids: False
    await enqueue(rig, *ids, send_back=True)
    assert [entry.refusal_code for entry in await left(rig, *ids)] == ["BASE_FAILS"] * 2

    await merge(rig, "1", options={"no_check": True})
    assert repo.base == ["1"]


@pytest.mark.parametrize(
    ("project_check", "fields", "result", "command"),
    [
        ("", {}, None, None),
        ("make", {"check": ""}, None, "make"),
        ("", {"check": "own"}, None, "own"),
        ("make", {"check": "own"}, {"passed": True, "tree": tree_of(["1"])}, "make"),
        ("make", {"check": "own"}, {"passed": False}, "(\nmake\n) && (\nown\n)"),
        ("make", {"check": "make"}, {"passed": True, "tree": tree_of(["1"])}, None),
        ("make", {"check": "make"}, {"passed": True, "tree": "another"}, "make"),
        ("", {"check": "own", "directory": "/a/b c"}, None, "cd './b c' && (\nown\n)"),
    ],
)
async def test_which_command_must_pass(rig, repo, project_check, fields, result, command):
    repo.check, rig.runner.findings.project_directory = project_check, "/a"
    await rig.begin(**fields)
    await rig.runner.end("1", branch_status=branch_status("1", "a"), check_result=result)
    await merge(rig, "1")
    assert [check.prompt for check in repo.checks] == ([command] if command else [])


async def test_a_check_takes_no_slot_and_only_the_variables_that_its_tasks_share(rig, repo):
    for token in ("first-secret", "second-secret"):
        await rig.finish("a", env={"DB": "test", "TOKEN": token})
    for _ in range(4):
        await rig.create()
    await enqueue(rig, "1", "2")
    await left(rig, "1", "2")
    assert [dict(check.env) for check in repo.checks] == [{"DB": "test"}]
    assert set(repo.checks[0].secrets) == {"first-secret", "second-secret"}


async def test_predecessors_come_along_first_unless_archived_and_are_named(rig, repo):
    await rig.finish("a", "shared")
    await rig.finish("b", after=["1"])
    await rig.finish(after=["2"])
    await rig.finish("c", "shared", after=["3"])
    await rig.finish("d", after=["4"])
    await rig.archive("2")

    review = (await rig.reviews.ListReviews(pb.ListReviewsRequest())).reviews[-1]
    along = review.predecessors
    assert (along.tasks, along.file_count, along.left_out) == (["1", "4"], 3, {"2": "is archived"})
    outcomes = await enqueue(rig, "5", validate_only=True)
    assert [(one.task.id, one.brought_by) for one in outcomes] == [
        ("1", "5"),
        ("4", "5"),
        ("5", ""),
    ]
    assert outcomes[1].left_out == {"2": "is archived"} and not await listed(rig)

    await merge(rig, "5")
    assert repo.base == ["1", "4", "5"]


async def test_a_task_leaves_with_a_predecessor_that_does_not_land(rig, repo):
    await rig.finish("a")
    await rig.finish("b", after=["1"])
    repo.conflicts = lambda id, ids: ["a"] if id == "1" else []
    with refused("FAILED_PRECONDITION", "Task 1 conflicts with main in a"):
        await merge(rig, "2")
    [entry] = await left(rig, "2")
    assert (entry.refusal_code, repo.base) == ("PREDECESSOR_NOT_MERGED", [])
    assert (await rig.get("1")).changes.conflicting_paths == ["a"]


async def test_late_files_land_only_if_their_commit_is_named(rig, repo):
    await rig.finish("a")
    await rig.finish("b", after=["1"])
    repo.late_paths = {"2": [".env"]}
    with refused("FAILED_PRECONDITION", "since it ended, in .env"):
        await merge(rig, "2")
    with refused("FAILED_PRECONDITION", "has changed"):
        await merge(rig, "2", commit="1234567")
    with refused("INVALID_ARGUMENT", "is no commit"):
        await merge(rig, "2", commit="--all")
    assert not (await rig.get("1")).HasField("merge")

    commit = (await enqueue(rig, "2", validate_only=True))[-1].commit
    with refused("FAILED_PRECONDITION", "Task 1 would come along"):
        await merge(rig, "2", commit=commit)
    await merge(rig, "2", commit=commit, predecessor_commits={"1": "c1c1c1c"})
    assert repo.base == ["1", "2"]


async def test_work_with_an_unresolved_conflict_is_refused_even_without_the_check(rig, repo):
    await rig.begin()
    status = branch_status("1", "a")
    status.changes.unresolved_paths.append("a")
    await rig.runner.end("1", "FAILED", branch_status=status)
    with refused("FAILED_PRECONDITION", "unresolved in a"):
        await merge(rig, "1", options={"no_check": True})


async def test_tasks_that_conflict_in_one_file_are_mended_in_turn_past_their_until(rig, repo):
    until = to_timestamp(rig.clock.now() + timedelta(minutes=1))
    for n in range(3):
        await rig.finish("a", prompt=f"purpose {n + 1}", latest_start_time=until)
    rig.clock.advance(120)
    mended = {}
    repo.conflicts = lambda id, ids: ["a"] if ids != mended.get(id, []) else []
    await enqueue(rig, "1", "2", "3", send_back=True)

    for id, before in (("2", ["1"]), ("3", ["1", "2"])):
        await in_state(rig, id, "SENT_BACK")
        assert repo.base == before and (await rig.get("3")).run_count == len(before)
        mended[id] = before
        assignment = await repo.mend(id, 2, "a")
        assert assignment.task.update_from_base
        assert f"purpose {before[-1]}" in assignment.order.message.text

    [entry] = await left(rig, "3")
    assert (repo.base, entry.send_back_count) == (["1", "2", "3"], 1)
    assert (entry.reviewed_work.head_commit, entry.work.head_commit) == ("c3", "c3-2")


async def test_a_failure_goes_back_with_its_output_for_three_rounds(rig, repo):
    await rig.finish("a")
    repo.passes = lambda ids: not ids
    await enqueue(rig, "1", send_back=True)
    for run_count in (2, 3, 4):
        assert "1 failed" in (await repo.mend("1", run_count, "a")).order.message.text
    [entry] = await left(rig, "1")
    assert entry.refusal_code == "CHECK_FAILED" and "sent back 3 times" in entry.reason


@pytest.mark.parametrize(
    ("action", "fields"),
    [
        (
            lambda rig: rig.reviews.CancelMerge(pb.CancelMergeRequest(id="1")),
            {"auto_merge": True, "passed": True},
        ),
        (lambda rig: rig.send("1", "also rewrite the parser"), {}),
    ],
    ids=["cancel", "send"],
)
async def test_a_task_that_a_person_takes_over_from_a_send_back_stays_out(
    rig, repo, action, fields
):
    repo.conflicts = lambda id, ids: ["a"]
    await rig.finish("a", **fields)
    await enqueue(rig, "1", send_back=True)
    await in_state(rig, "1", "SENT_BACK")
    await action(rig)
    await repo.mend("1", 2, "a")
    assert (await rig.get("1")).merge.state == merge_pb2.MERGE_STATE_REFUSED


async def test_a_machine_that_breaks_after_a_landing_blames_one_task_at_most(rig, repo):
    await finish(rig, 4)
    await merge(rig, "1")
    repo.passes = lambda ids: False
    await enqueue(rig, "2", "3", "4")
    refusals = [entry.refusal_code for entry in await left(rig, "2", "3", "4")]
    assert refusals == ["CHECK_FAILED", "BASE_FAILS", "BASE_FAILS"]


async def test_tasks_that_need_different_machines_share_no_check(rig):
    await rig.in_a_repository(capabilities=["gpu", "macos"])
    repo = ModelRepo(rig)
    await rig.finish("a", needs=["gpu"])
    await rig.finish("b", needs=["macos"])
    async with in_background(repo.run):
        await enqueue(rig, "1", "2")
        await left(rig, "1", "2")
    assert [check.needs for check in repo.checks] == [["gpu"], ["macos"]]


async def test_a_check_follows_its_tasks_pin_unless_that_machine_is_drained(rig, repo):
    await finish(rig, 2, pinned_machine="laptop")
    await merge(rig, "1")
    await rig.machines.DrainMachine(machines_pb2.DrainMachineRequest(name="laptop"))
    await enqueue(rig, "2")
    second = await rig.get((await in_state(rig, "2", "CHECKING")).merge.check_task)
    assert (repo.checks[0].pinned_machine, second.pinned_machine) == ("laptop", "")


async def test_a_check_keeps_no_secret_of_its_tasks(rig, repo):
    repo.check = ""
    await rig.finish("a", env={"TOKEN": "very-secret"}, check=f"echo {'x' * 1000} very-secret")
    await merge(rig, "1")
    assert repo.checks[0].prompt.endswith("very-secret")
    assert (await rig.get(repo.checks[0].id)).prompt.endswith("x [masked]")


async def test_a_restore_empties_the_queue(rig, repo):
    await rig.finish("a")
    repo.holds = {"LAND_MERGES"}
    await enqueue(rig, "1")
    await in_state(rig, "1", "LANDING")
    await rig.stop_scheduler()
    async with open_database(rig.home.database("scheduler"), MIGRATIONS) as database:
        await adapt_data(database, rig.clock, {})
    await rig.restart_scheduler()
    assert not await listed(rig) and "backup" in (await rig.get("1")).merge.reason


async def test_a_task_is_not_sent_back_without_a_predecessor_that_is_still_wanted(rig, repo):
    await rig.finish("a")
    await rig.finish("b", after=["1"])
    with refused("FAILED_PRECONDITION", "builds on task 1"):
        await rig.reviews.SendBackTask(pb.SendBackTaskRequest(id="2"))


async def test_a_task_whose_agent_fails_leaves_the_queue(rig, repo):
    await rig.finish("a")
    repo.conflicts = lambda id, ids: ["a"]
    await enqueue(rig, "1", send_back=True)
    await rig.runner.assigned("1", 2)
    await rig.runner.end("1", "FAILED", reason="It gave up.", taken_message="1")
    [entry] = await left(rig, "1")
    assert entry.refusal_code == "AGENT_FAILED" and "It gave up." in entry.reason


@pytest.mark.parametrize(
    ("action", "refusal"),
    [
        (lambda rig: rig.archive("1"), "MERGE_CANCELLED"),
        (lambda rig: rig.reviews.CancelMerge(pb.CancelMergeRequest(id="1")), "MERGE_CANCELLED"),
        (lambda rig: rig.send("1", "one more thing"), "WORK_CHANGED"),
    ],
    ids=["archive", "cancel", "send"],
)
async def test_a_task_that_is_taken_back_during_its_check_never_lands(rig, repo, action, refusal):
    await finish(rig, 2)
    repo.holds = {"check"}
    await enqueue(rig, "1", "2")
    check = (await in_state(rig, "1", "CHECKING")).merge.check_task
    await action(rig)
    await rig.runner.desired(check, "STOP")
    repo.holds = set()  # The check passes before the order to stop reaches it.
    first, _ = await left(rig, "1", "2")
    assert (first.refusal_code, repo.base) == (refusal, ["2"])


async def test_cancelling_a_check_takes_its_tasks_out(rig, repo):
    await rig.finish("a")
    repo.holds = {"check"}
    await enqueue(rig, "1")
    check = (await in_state(rig, "1", "CHECKING")).merge.check_task
    cancelling = asyncio.ensure_future(rig.cancel(check))
    await rig.runner.desired(check, "STOP")
    await rig.runner.end(check, "STOPPED")
    await cancelling
    assert (await left(rig, "1"))[0].refusal_code == "MERGE_CANCELLED"


@pytest.mark.parametrize(("failure", "runs"), [("INTERRUPTED", 3), ("SET_UP_FAILED", 1)])
async def test_a_check_that_gives_no_result_blames_nobody_and_stops(rig, repo, failure, runs):
    await rig.finish("a")
    repo.holds = {"check"}
    await enqueue(rig, "1", send_back=True)
    for id in map(str, range(2, 2 + runs)):
        await rig.runner.end(id, "FAILED", failure_code=f"FAILURE_CODE_{failure}", reason="No git.")
    [entry] = await left(rig, "1")
    assert entry.refusal_code == "CHECK_NOT_RUN" and "No git." in entry.reason


async def test_a_runner_that_checks_another_tree_lands_nothing(rig, repo):
    await rig.finish("a")
    repo.holds = {"check"}
    await enqueue(rig, "1")
    await rig.runner.end((await in_state(rig, "1", "CHECKING")).merge.check_task, exit_code=0)
    assert ((await left(rig, "1"))[0].refusal_code, repo.base) == ("RUNNER_OUTDATED", [])


async def test_a_commit_of_the_users_before_the_landing_causes_a_new_check(rig, repo):
    await rig.finish("a")
    repo.holds = {"LAND_MERGES"}
    await enqueue(rig, "1")
    await in_state(rig, "1", "LANDING")
    for action in (
        rig.archive,
        lambda id: rig.api.DeleteTask(scheduler_pb2.DeleteTaskRequest(id=id)),
    ):
        with refused("FAILED_PRECONDITION", "is landing"):
            await action("1")
    repo.base, repo.holds = ["user"], set()
    await left(rig, "1")
    assert [check.merge_check.tree for check in repo.checks] == ["tree 1", "tree user 1"]


async def test_a_landing_outlasts_its_caller_and_a_restart_and_spares_a_revived_task(rig, repo):
    await finish(rig, 2)
    repo.holds = {"LAND_MERGES"}
    await enqueue(rig, "1", "2")
    await in_state(rig, "1", "LANDING")
    calling = merge(rig, "1")
    await eventually(lambda: any(op.checked_tree for op in rig.runner.ops))
    calling.cancel()
    await rig.send("2", "one more thing")
    await rig.restart_scheduler()
    await rig.once("1", lambda task: "which is not connected" in task.merge.reason)
    rig.runner.ops.clear()
    repo.base = ["1", "2"]  # The runner had moved the base, and its answer was lost.
    await rig.runner.connect()
    repo.holds = set()

    assert {entry.state for entry in await left(rig, "1", "2")} == {merge_pb2.MERGE_STATE_LANDED}
    assert [is_archived(await rig.get(id)) for id in "12"] == [True, False]
    assert len(repo.checks) == 1


async def test_auto_merge_waits_for_a_predecessor_that_nobody_has_reviewed(rig, repo):
    await rig.finish("a")
    await rig.finish("b", after=["1"], auto_merge=True, passed=True)
    await rig.finish("c", after=["1"], auto_merge=True, passed=True)
    await rig.finish("d", auto_merge=True, passed=True)
    await left(rig, "4")
    assert repo.base == ["4"] and "once that is merged" in (await listed(rig))[0].merge.reason

    await merge(rig, "1")
    await left(rig, "2", "3")
    assert repo.base == ["4", "1", "2", "3"]


async def test_auto_merge_does_not_land_work_that_builds_on_a_rejected_task(rig, repo):
    await rig.finish("a")
    await rig.finish("b", after=["1"], auto_merge=True, passed=True)
    await rig.archive("1")
    [entry] = await left(rig, "2")
    assert entry.refusal_code == "PREDECESSOR_NOT_MERGED" and "is archived" in entry.reason


async def test_a_task_whose_base_is_a_queued_tasks_branch_follows_it_to_its_base(rig, repo):
    await rig.finish("a")
    await rig.finish("b", base="shiftboss/1", parent_task="1")
    await enqueue(rig, "2", "1")
    await left(rig, "1", "2")
    assert (repo.base, (await rig.get("2")).base) == (["1", "2"], "main")


async def test_a_merged_task_that_had_failed_frees_its_dependants(rig, repo):
    await rig.begin()
    await rig.runner.end("1", "FAILED", branch_status=branch_status("1", "a"))
    assert (await rig.create(after=["1"])).wait_code == task_pb2.WAIT_CODE_DEPENDENCY_FAILED
    await merge(rig, "1")
    await rig.until("2", "STARTING")


async def test_a_revert_is_checked_and_a_follow_up_brings_the_work_back(rig, repo):
    def revert(id):
        return rig.reviews.RevertTask(pb.RevertTaskRequest(id=id))

    await finish(rig, 3)
    await enqueue(rig, "1", "2")
    await left(rig, "1", "2")
    with refused("FAILED_PRECONDITION", "not merged"):
        await revert("3")
    repo.passes = lambda ids: "1" in ids
    with refused("FAILED_PRECONDITION", "with the revert of task 1"):
        await revert("1")

    for _ in range(2):
        assert (await revert("2")).changes.review_state == work_pb2.REVIEW_STATE_REVERTED
    assert (repo.base, repo.checks[1].title) == (["1"], "Check main with the revert of task 1")
    await rig.send("2", "try again")
    assert (await rig.runner.assigned("2", 2)).task.update_from_base


async def test_the_list_is_paged_and_says_what_a_check_waits_for(rig, repo):
    await finish(rig, 3)
    await rig.machines.DrainMachine(machines_pb2.DrainMachineRequest(name="laptop"))
    await enqueue(rig, "2", "3", "1")
    await in_state(rig, "1", "CHECKING")
    first = await rig.reviews.ListMerges(pb.ListMergesRequest(page_size=2))
    [last] = await listed(rig, page_token=first.next_page_token)
    assert [task.id for task in (*first.tasks, last)] == ["2", "3", "1"]
    assert "drained" in last.merge.reason


@pytest.mark.parametrize(
    ("ids", "status", "words"),
    [
        ([], "INVALID_ARGUMENT", "No task"),
        (["1"] * 1001, "INVALID_ARGUMENT", "at most 1,000"),
        (["1", "9"], "NOT_FOUND", "no task"),
    ],
)
async def test_a_bad_batch_queues_nothing(rig, repo, ids, status, words):
    await rig.finish("a")
    with refused(status, words):
        await enqueue(rig, *ids)
    assert not (await rig.get("1")).HasField("merge")
