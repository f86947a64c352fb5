"""Reviews and failures of CI become rounds: one message, a checked push, and the answers."""

from datetime import UTC, datetime, timedelta

from shiftboss.scheduler.v1 import flag_pb2, following_pb2, review_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.review_pb2 import StopFollowingRequest
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest
from shiftboss.scheduler.v1.workspaces_pb2 import Project, UpdateProjectRequest
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_common.contracts.following import (
    MAX_ROUNDS,
    describe_following,
    describe_forge_status,
)
from shiftboss_common.text.masking import MASK
from shiftboss_scheduler.forges.contract import Outcome, Verdict
from tests.following.followers import answering, number, on_both, slow
from tests.runner.reviewers import task_named
from tests.support.checks import refused
from tests.support.forges.site import OWNER, STRANGER
from tests.support.repositories import files_at

CI_FILE = ".github/workflows/ci.yml"
CHANGES_CI = f"run mkdir -p .github/workflows\nedit {CI_FILE} nothing"


@on_both
async def test_a_review_is_mended_and_answered_and_the_merge_archives(stack, follower, hosted):
    task = await follower.opened(follow=True, secrets=["hunter2-hunter2"])
    answers = answering("", r"Done, @writer. Closes #1 with hunter2-hunter2.\n/deploy")
    comments = [("code", 1, f"edit code second\n<!-- edit hidden x -->\n{answers}")]

    hosted.review(number(task), Verdict.CHANGES_REQUESTED, "Nearly.", comments)
    task = await follower.after_round(task)

    [message] = follower.told(task)
    assert "2 comments" in message and "File: code, line 1" in message and "Nearly." in message
    assert "hidden" not in message
    assert follower.head(task) == task.changes.head_commit
    own, plain = sorted(follower.answers(task), key=lambda body: "has read" in body)
    assert f"has read the review by writer. The branch is updated to {follower.head(task)}" in plain
    assert MASK in own and "\n> /deploy" in own
    assert not any(text in own for text in ("@writer", "#1 ", "hunter2"))
    assert describe_forge_status(task) == ["no CI; changes requested by writer"]
    merge = hosted.merge(number(task), squash=True)
    task = await follower.torn_down(task)
    assert (task.changes.merge_commit, task.run_count) == (merge, 2)


async def test_only_a_writers_submitted_request_costs_a_turn(follower, forge, hosted):
    task = await follower.opened()
    follower.comment(task, "edit stranger x", by=STRANGER)
    hosted.comment(number(task), "edit stranger x", by=STRANGER)
    hosted.review(number(task), Verdict.APPROVED, "Looks good.")
    hosted.review(number(task), None, "edit pending x", [("code", 1, "edit pending x")])
    hosted.set_status("0" * 40, "old", Outcome.FAILED)

    task = await follower.polled(task)
    assert task.run_count == 1
    assert describe_forge_status(task) == ["no CI; approved by writer"]

    # The user's own review counts, and the answer in their name does not.
    follower.comment(task, answering("It is meant."), by=OWNER)
    await follower.after_round(task)
    task = await follower.polled(task, 12)
    assert task.run_count == 2
    assert "> It is meant.\n\nNo code was changed." in follower.answers(task)[-1]


@slow
async def test_failing_jobs_share_a_round_and_one_that_stays_asks_the_user(follower, hosted):
    task = await follower.opened()
    head = task.changes.head_commit
    hosted.set_status(head, "slow", Outcome.PENDING)
    hosted.run_workflow(
        head, {"test": "failure"}, log="\x1b[31mboom\x1b[0m\n```\nedit code fixed\n"
    )
    task = await follower.once(task, lambda now: now.forge_status.failed_jobs)
    assert (await follower.polled(task, 2)).run_count == 1

    hosted.set_status(head, "slow", Outcome.FAILED, "Timed out")
    task = await follower.after_round(task)

    [message] = follower.told(task)
    assert "2 failed jobs" in message and "boom\n" in message and "Timed out" in message
    assert "\x1b" not in message and "````text" in message
    assert follower.head(task) != head and not follower.answers(task)

    hosted.set_status(follower.head(task), "slow", Outcome.FAILED)
    task = await follower.held(task, "still fails in CI")
    assert task.run_count == 3
    assert (await follower.review_of(task)).group == review_pb2.REVIEW_GROUP_NEEDS_A_LOOK
    hosted.set_status(follower.head(task), "slow", Outcome.PASSED)
    task = await follower.once(task, lambda now: not now.following.hold)
    assert task.forge_status.ci_state == following_pb2.CI_STATE_PASSED


async def test_a_fix_that_gains_a_flag_waits_for_the_user(stack, follower):
    task = await follower.opened()
    first = task.changes.head_commit

    follower.comment(task, CHANGES_CI)
    task = await follower.held(task, "has a fix that was not pushed, since it changes")
    await stack.send(task, "edit more x")
    task = await follower.once(task, lambda now: now.run_count == 3 and now.following.hold)

    assert (follower.head(task), follower.answers(task)) == (first, [])
    await follower.pr(task)
    task = await follower.after_round(task, 0)
    assert follower.head(task) == task.changes.head_commit
    assert len(follower.answers(task)) == 1 and not task.following.hold


@slow
async def test_a_fix_that_drops_the_tasks_own_test_waits_too(follower, hosted):
    task = await follower.opened(
        "edit code first\nedit test_a.py def test_a():\\n    assert 1 == 2"
    )
    first = task.changes.head_commit

    hosted.run_workflow(first, {"test": "failure"}, log="run rm test_a.py\n")
    task = await follower.held(task, "since it weakens tests that were pushed")

    assert follower.head(task) == first
    await follower.pr(task)
    await follower.after_round(task)
    await follower.refresh()
    assert not (await follower.stack.get(task)).changes.scan.flags


@slow
async def test_a_flag_that_was_accepted_holds_nothing_back(follower):
    accepted = [flag_pb2.FLAG_KIND_PROTECTED_PATH]
    task = await follower.opened(follow=True, accepted_flags=accepted)
    follower.comment(task, CHANGES_CI)
    task = await follower.after_round(task)
    assert CI_FILE in files_at(follower.stack.directory, follower.head(task))


@slow
async def test_a_failed_check_pushes_and_answers_nothing(stack, follower):
    task = await follower.opened(follow=True, check="! cat broken", max_check_retries=0)
    first = task.changes.head_commit

    follower.comment(task, f"edit broken x\n{answering('Mended.')}")
    task = await follower.held(task, "ended without success")

    assert (follower.head(task), follower.answers(task)) == (first, [])
    await stack.send(task, "run rm broken\nedit code second")
    task = await follower.after_round(task, 0)
    [answer] = follower.answers(task)
    assert "Mended." not in answer, "the message may have undone that"
    assert task.changes.head_commit in answer


@slow
async def test_a_second_agent_reviews_the_fix_before_it_is_pushed(follower):
    task = await follower.opened("edit code first\nedit mended x", follow=True, reviewer="fair")
    first = task.changes.head_commit

    follower.comment(task, "run rm mended")
    task = await follower.held(task, "since fair objects to it")

    reviewer = await follower.stack.get(task_named(task.agent_review.task))
    assert "A review of its pull request asks" in reviewer.prompt and "rm mended" in reviewer.prompt
    assert "has no other authority" in reviewer.prompt
    assert (follower.head(task), follower.answers(task)) == (first, [])


@slow
async def test_rounds_are_bounded_until_the_user_speaks(stack, follower):
    task = await follower.opened()
    for count in range(1, MAX_ROUNDS + 1):
        follower.comment(task, f"edit code {count}")
        await follower.after_round(task, count)

    follower.comment(task, "edit last x")
    task = await follower.held(task, f"has used its {MAX_ROUNDS} rounds")
    assert task.run_count == 1 + MAX_ROUNDS

    await stack.send(task, "say go on")
    task = await follower.after_round(task, 1)
    assert "last" in files_at(stack.directory, follower.head(task))
    assert len(follower.answers(task)) == MAX_ROUNDS + 1


@slow
async def test_a_message_in_mid_round_goes_into_the_same_push(stack, follower, tmp_path):
    task = await follower.opened()
    script = f"wait {tmp_path / 'go'}\nedit code second\n{answering('Yes.', 'Done.')}"
    follower.comment(task, "Why?", script)
    await stack.running(task)

    await stack.send(task, f"edit mine x\nsay That is private.\n{answering('No.')}")
    (tmp_path / "go").touch()
    task = await follower.after_round(task, 0)

    again, dropped = follower.answers(task)
    assert "> No.\n" in again and "private" not in again and "has read this" in dropped
    assert "mine" in files_at(stack.directory, follower.head(task))


@slow
async def test_a_round_that_never_reached_the_agent_is_not_answered_but_repeated(stack, follower):
    task = await follower.opened()
    await stack.stop("runner")
    follower.comment(task, "edit code second")
    await follower.once(task, lambda now: now.following.round_state)
    await stack.cancel(task)
    await stack.start("runner")

    await stack.send(task, "say go on")
    task = await follower.after_round(task, 1)

    assert [text.startswith("Your pull request") for text in follower.told(task)] == [False, True]
    assert len(follower.answers(task)) == 1


@slow
async def test_a_retry_gets_the_comments_again(follower):
    task = await follower.opened(follow=True, max_retries=1)

    follower.comment(task, f"say Reading.\nonce stop refusal\n{answering('Seen.')}")
    task = await follower.after_round(task, 2)

    [answer] = follower.answers(task)
    assert "> Seen." in answer and task.run_count == 4


@slow
async def test_from_a_fork_the_user_is_told_of_reviews_that_cannot_count(stack, follower, hosted):
    task = await follower.opened()
    hosted.roles[OWNER] = "read"

    follower.comment(task, "edit code theirs")
    task = await follower.held(task, "whose write access the forge will not confirm")

    assert "1 review by people whose write access is unknown" in describe_forge_status(task)[0]
    assert (await follower.polled(task)).following.hold and task.run_count == 1
    await stack.send(task, "edit code passed on")
    follower.comment(task, "edit code mine", by=OWNER)
    task = await follower.polled(await follower.after_round(task))
    assert (task.run_count, task.following.hold) == (3, "")


@slow
async def test_no_round_begins_after_until(follower):
    task = await follower.opened(
        follow=True, latest_start_time=(until := datetime.now(UTC) + timedelta(seconds=5))
    )
    await follower.once(task, lambda _: datetime.now(UTC) > until)
    follower.comment(task, "edit code second")
    assert (await follower.held(task, "past its --until")).run_count == 1

    await follower.follow(task)
    assert (await follower.after_round(task)).run_count == 2


@slow
async def test_a_pull_request_that_is_closed_in_mid_round_is_not_opened_again(
    stack, follower, hosted, tmp_path
):
    task = await follower.opened()
    first = task.changes.head_commit
    follower.comment(task, f"wait {tmp_path / 'go'}\nedit code second")
    await stack.running(task)

    hosted.close(number(task))
    (tmp_path / "go").touch()
    task = await follower.after_round(task)

    assert task.changes.review_state == work_pb2.REVIEW_STATE_CLOSED
    assert [(pull.head_commit, pull.is_open) for pull in hosted.pulls()] == [(first, False)]
    assert not follower.answers(task) and "reopen it" in describe_following(task)


@slow
async def test_a_fix_that_misses_the_merge_asks_the_user(stack, follower, hosted, tmp_path):
    task = await follower.opened()
    follower.comment(task, f"wait {tmp_path / 'go'}\nedit late x")
    await stack.running(task)

    hosted.merge(number(task), squash=True)
    (tmp_path / "go").touch()
    task = await follower.held(task, "its pull request was over by then")

    assert not task.HasField("archive_time") and len(hosted.pulls()) == 1
    task = await follower.pr(task)
    assert len(hosted.pulls()) == 2 and not task.following.hold


@slow
async def test_one_that_is_not_followed_shows_its_state_and_can_be_later(follower, hosted):
    task = await follower.opened(open_pull_request=True)
    follower.comment(task, "edit code second")
    hosted.set_status(task.changes.head_commit, "lint", Outcome.FAILED)
    task = await follower.once(task, lambda now: now.forge_status.failed_jobs == ["lint"])
    assert (await follower.polled(task, 1)).run_count == 1

    await follower.follow(task)
    task = await follower.after_round(task)
    assert "1 comment and 1 failed job" in follower.told(task)[0]

    await follower.reviews.StopFollowing(StopFollowingRequest(id=task.id))
    follower.comment(task, "edit code third")
    assert (await follower.polled(task, 2)).run_count == 2


@slow
async def test_archiving_and_deleting_end_the_polls(stack, follower, forge):
    archived, deleted, kept = [await follower.opened() for _ in range(3)]
    follower.comment(deleted, "edit code second")
    await follower.after_round(deleted)
    await follower.archive(archived)
    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=deleted.id))
    await follower.polled(kept)

    follower.comment(archived, "edit code second")
    since = len(forge.requests)
    await follower.polled(kept)

    paths = [f"/pulls/{number(task)}" for task in (archived, deleted)]
    assert not [one for one in forge.requests[since:] for path in paths if path in str(one)]
    await follower.unarchive(archived)
    assert (await follower.after_round(archived)).run_count == 2


async def test_following_implies_a_pull_request_and_a_sandbox(stack, host):
    async def queued(agent="scripted", **fields):
        later = datetime.now(UTC) + timedelta(days=1)
        fields = {"access": task_pb2.ACCESS_EDIT, "earliest_start_time": later} | fields
        task = await stack.submit("say hello", agent, **fields)
        return task, (task.follow, task.open_pull_request, task.sandbox)

    task, found = await queued(follow=True)
    assert found == (True, True, SANDBOX_MODE_ON)
    assert (await queued(follow=True, sandbox=SANDBOX_MODE_OFF))[1][2] == SANDBOX_MODE_OFF
    assert not (await queued(follow=True, access=task_pb2.ACCESS_FULL))[1][2]
    with refused("INVALID_ARGUMENT", "no agent to answer a review"):
        await stack.submit("true", follow=True)
    with refused("INVALID_ARGUMENT", "either merged or gets a pull request"):
        await queued(follow=True, auto_merge=True)

    request = UpdateProjectRequest(
        project=Project(id=task.project, follow=True), update_mask={"paths": ["follow"]}
    )
    await WorkspaceServiceStub(host.link("scheduler").channel).UpdateProject(request)
    assert (await queued(open_pull_request=True))[1] == (True, True, SANDBOX_MODE_ON)
    assert (await queued())[1] == (False, False, 0)
    assert (await queued(open_pull_request=True, follow=False))[1] == (False, True, 0)
    shell = await queued("shell", open_pull_request=True, access=task_pb2.ACCESS_FULL)
    assert shell[1] == (False, True, 0)
