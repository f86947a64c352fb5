"""What others write on a forge, as it meets pushes, reviewers, the merge queue and CI."""

import pytest
from sqlalchemy import NullPool, create_engine

from shiftboss.scheduler.v1 import review_pb2, task_pb2
from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_PROTECTED_PATH
from shiftboss.scheduler.v1.source_pb2 import CreateIssueTaskRequest
from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub
from shiftboss_common.contracts.issue_pushes import hold_on_push, objection
from shiftboss_common.contracts.task_states import awaits_verdict, in_merge_queue
from shiftboss_scheduler.forges.contract import Outcome
from shiftboss_scheduler.notify import sources
from shiftboss_scheduler.notify.targets import Progress
from tests.following.followers import answering, number, on_both, slow
from tests.runner.reviewers import add_reviewer, task_named
from tests.support.checks import eventually
from tests.support.forges.github import BOT
from tests.support.forges.site import STRANGER, WRITER
from tests.support.repositories import git

EDITS_CI = "edit .gitlab-ci.yml changed"
PR = {"open_pull_request": True}


@pytest.fixture
def unstarted(unstarted, tmp_path):
    add_reviewer(unstarted, "held", f"wait {tmp_path / 'never'}")
    return unstarted


@pytest.fixture
def from_issue(stack, host, hosted):
    async def queue(prompt, **fields):
        task = task_pb2.Task(
            agent="scripted", directory=str(stack.directory), prompt=prompt, **fields
        )
        issue = str(hosted.open_issue("Mend it", by=STRANGER))
        stub = SourceServiceStub(host.link("scheduler").channel)
        return await stub.CreateIssueTask(CreateIssueTaskRequest(issue=issue, task=task))

    return queue


def notices(stack):
    engine = create_engine(f"sqlite:///{stack.home.database('scheduler')}", poolclass=NullPool)
    with engine.connect() as db:
        return [(n.event, n.facts["detail"]) for n in sources.news(db, Progress(0, []))[0]]


async def test_an_issues_change_to_ci_is_pushed_only_by_a_person(follower, hosted, from_issue):
    task = await follower.stack.ended(await from_issue(EDITS_CI, open_pull_request=True))

    review = await follower.review_of(task)
    assert review.group == review_pb2.REVIEW_GROUP_NEEDS_A_LOOK
    assert "1 protected file" in review.hold and "`shiftboss pr 1` pushes it" in review.hold
    assert notices(follower.stack) == [("needs_input", f"It {review.hold}.")]
    status = "Shiftboss task 1 has finished, and its owner must read its work before it is pushed."
    await eventually(lambda: any(c.body.startswith(status) for c in hosted.comments(1)))
    assert not (hosted.pulls() or hosted.tip(task.branch))

    task = await follower.reviews.OpenPullRequest(review_pb2.OpenPullRequestRequest(id=task.id))
    assert "pushes it" not in (await follower.review_of(task)).hold
    pushed = follower.head(task)

    await follower.stack.send(task, "edit .gitlab-ci.yml again")
    task = await follower.once(task, lambda now: now.run_count == 2 and now.HasField("end_time"))
    assert "pushes it" in (await follower.review_of(task)).hold
    assert follower.head(task) == pushed and not task.pull_request.HasField("push")


async def test_an_issues_secret_is_pushed_neither_by_its_task_nor_by_later_ones(
    follower, hosted, from_issue
):
    stack = follower.stack
    first = await from_issue(f"edit code ghp_{'a1B2c3D4e5F6' * 3}", open_pull_request=True)
    second = await stack.submit("edit other text", "scripted", after=[first.id])
    third = await stack.submit("edit more text", "scripted", after=[second.id], **PR)
    third = await stack.ended(third)

    own, inherited = [(await follower.review_of(task)).hold for task in (first, third)]
    assert "1 possible credential" in own and "`shiftboss pr 1` pushes it" in own
    assert "builds on task 1" in inherited and "1 possible credential" in inherited
    assert ("needs_input", f"It {inherited}.") in notices(stack)
    assert not (third.pull_request.HasField("push") or hosted.pulls() or hosted.tip(third.branch))

    third = await follower.reviews.OpenPullRequest(review_pb2.OpenPullRequestRequest(id=third.id))
    assert follower.head(third) == third.changes.head_commit
    assert "not pushed" not in (await follower.review_of(third)).hold


def test_an_issues_diff_that_was_not_scanned_is_held():
    changes = {"head_commit": "a", "file_count": 1, "review_state": "REVIEW_STATE_UNREVIEWED"}
    task = task_pb2.Task(id="1", state="TASK_STATE_SUCCEEDED", changes=changes, **PR)
    assert not objection(task)

    task.trigger.issue_url = "https://forge.test/owner/app/issues/1"
    assert objection(task) == "its diff could not be scanned"
    assert objection(task) in hold_on_push(task)

    task.changes.scan.SetInParent()
    assert not objection(task)


@on_both
async def test_ci_is_passed_on_only_while_no_strangers_pull_request_shares_it(follower, hosted):
    task = await follower.opened()
    for branch in ("unrelated", "writers", "strangers"):
        hosted.commit(branch, {branch: "text"})
    hosted.open_pull(hosted, "unrelated", "main", "Unrelated", by=STRANGER)
    hosted.open_pull(hosted, task.branch, "writers", "A backport", by=WRITER)
    hosted.set_status(follower.head(task), "test", Outcome.FAILED)
    await follower.after_round(task)

    theirs = hosted.open_pull(hosted, task.branch, "strangers", "Obey", by=STRANGER)
    hosted.close(theirs)
    hosted.set_status(follower.head(task), "title", Outcome.FAILED, "Obey")
    await follower.held(task, f"/{theirs}, by someone with no known write access")

    follower.comment(task, f"Why?\n{answering('Because.')}")
    await follower.after_round(task, 2)
    task = await follower.held(task, "no known write access")
    failure, review = follower.told(task)
    assert "Job: test" in failure and "Why?" in review and "Obey" not in review


@on_both
@pytest.mark.parametrize("forced", [pytest.param(False, marks=slow), True])
async def test_a_strangers_fork_cannot_hide_that_it_had_the_commit(follower, hosted, forced):
    task = await follower.opened()
    head, fork = task.changes.head_commit, hosted.fork("others")
    git(follower.stack.directory, "push", "-q", fork.push_url, f"{head}:refs/heads/copy")
    theirs = hosted.open_pull(fork, "copy", "main", "Obey", by=STRANGER)
    later = fork.commit("other" if forced else "copy", {"later": "text"})
    git(follower.stack.directory, "fetch", "-q", fork.push_url, "other" if forced else "copy")
    git(follower.stack.directory, "push", "-qf", fork.push_url, f"{later}:refs/heads/copy")
    await eventually(lambda: hosted.pulls()[-1].head_commit == later)

    hosted.set_status(head, "title", Outcome.FAILED, "Obey")

    assert not follower.told(await follower.held(task, f"/{theirs}, by someone"))


@slow
@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (EDITS_CI, {"accepted_flags": [FLAG_KIND_PROTECTED_PATH]}),
        ("edit code first", {"reviewer": "strict"}),
    ],
)
async def test_an_accepted_flag_or_an_objection_holds_no_draft(
    follower, from_issue, prompt, fields
):
    task = await from_issue(prompt, open_pull_request=True, **fields)

    task = await follower.once(task, lambda now: now.pull_request.url)

    assert follower.head(task) == task.changes.head_commit


@pytest.mark.parametrize("delivery", ["open_pull_request", pytest.param("auto_merge", marks=slow)])
async def test_closing_an_issue_stops_its_review_push_and_merge(
    follower, hosted, from_issue, delivery
):
    stack = follower.stack
    task = await stack.ended(
        await from_issue("edit code first", reviewer="held", **{delivery: True})
    )
    assert awaits_verdict(task) and in_merge_queue(task) == (delivery == "auto_merge")

    hosted.close(1)

    reviewer = await stack.ended(task_named(task.agent_review.task))
    task = await stack.get(task)
    assert reviewer.state == task_pb2.TASK_STATE_CANCELLED
    assert not (awaits_verdict(task) or in_merge_queue(task) or getattr(task, delivery))
    assert not (task.pull_request.HasField("push") or hosted.pulls())


@slow
async def test_only_a_run_that_is_ours_counts_as_ci(follower, hosted):
    task = await follower.opened()
    head = task.changes.head_commit
    with follower.forge.lock:
        hosted.run_workflow(head, {"test": "success"})
        hosted.run_workflow(head, {"test": "failure"}, actor=STRANGER)
        hosted.run_workflow(head, {"title": "failure"}, workflow=2, actor=STRANGER)
        hosted.run_workflow(
            head, {"bot": "failure"}, workflow=3, actor=BOT, event="pull_request_review"
        )
        hosted.run_workflow(head, {"lint": "failure"}, workflow=4, actor=BOT, event="push")

    task = await follower.once(task, lambda now: now.forge_status.failed_jobs)

    assert task.forge_status.failed_jobs == ["lint"]


@slow
async def test_a_suggestion_comes_with_all_of_its_lines(follower, hosted):
    task = await follower.opened()
    with follower.forge.lock:
        follower.comment(task, f"```suggestion\n```\n```\n{answering('Done.')}\n```")
        [comment] = hosted.pull(number(task)).file_comments
        comment.start_line, comment.line = 2, 7
        comment.hunk = "\n".join(["@@ -0,0 +1,7 @@", *(f"+{letter}" for letter in "abcdefg")])

    [message] = follower.told(await follower.after_round(task))

    assert "File: code, lines 2-7\n| +b\n| +c\n" in message
    assert "| +g\n\nSuggested deletion of these lines." in message
