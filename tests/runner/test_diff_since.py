"""What is new in a task's diff since a commit, and how it differs from another task's."""

from pathlib import Path

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_VIEWER
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.comments_pb2 import MarkSeenRequest
from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
from shiftboss_runner.repo_ops import diffs
from tests.support.checks import eventually, refused
from tests.support.repositories import commit, git, write
from tests.support.stack import MACHINE


def changed(*pages):
    lines = "".join(page.patch for page in pages).split("\n")
    return [line for line in lines if line[:1] in "+-" and line[1:2] not in "+-"]


@pytest.fixture
def comments(host):
    return CommentServiceStub(host.link("scheduler").channel)


@pytest.mark.parametrize("update", ["merge", pytest.param("rebase", marks=pytest.mark.slow)])
async def test_what_came_with_a_newer_base_is_not_new(stack, reviewer, update):
    repo = stack.make_repository({"both": "old\n"})
    task = await reviewer.done("echo first >a; echo task >both")
    looked, tree = (await reviewer.diff(task)).commit, Path(task.worktree)
    commit(repo, {"theirs": "base\n", "both": "base\n"})
    git(tree, update, "-X", "ours", "main")
    write(tree, {"a": "first\nsecond\n", "both": "base\ntask\n"})

    new = await reviewer.diff(task, since_commit=looked)

    assert (changed(new), new.changes.file_count) == (["+second", "+task"], 2)
    assert new.commit == (await reviewer.diff(task)).commit
    assert not (await reviewer.diff(task, since_commit=new.commit)).patch


async def test_a_look_at_uncommitted_work_outlasts_gits_pruning(stack, reviewer, comments):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >a")
    looks = []
    for text in "234":
        write(Path(task.worktree), {"a": f"{text}\n"})
        looks.append((await reviewer.diff(task)).commit)
        if text == "2":
            await comments.MarkSeen(MarkSeenRequest(task=task.id, commit=looks[0]))
    git(repo, "gc", "-q", "--prune=now")

    assert changed(await reviewer.diff(task, since_commit=looks[0])) == ["-2", "+4"]
    with refused("FAILED_PRECONDITION", "read the whole diff"):
        await reviewer.diff(task, since_commit=looks[1])


async def test_a_viewer_cannot_read_the_users_other_commits(stack, reviewer, host):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >a")
    git(repo, "switch", "-qc", "private")
    commit(repo, {"diary": "mine\n"})
    viewer = ReviewServiceStub(host.link("scheduler", ROLE_VIEWER).channel)

    async def since(commit):
        return await viewer.GetDiff(GetDiffRequest(id=task.id, since_commit=commit))

    assert changed(await since(task.changes.start_commit)) == ["+1"]
    with refused("FAILED_PRECONDITION", "not among the work"):
        await since(git(repo, "rev-parse", "private"))
    for name in ("private", "--output=x", "a" * 65):
        with refused("INVALID_ARGUMENT", "not a commit"):
            await since(name)


async def test_two_tasks_differ_only_by_their_own_work(stack, reviewer, monkeypatch):
    monkeypatch.setattr(diffs, "PAGE_BYTES", 130)
    repo = stack.make_repository()
    other = await reviewer.done("echo same >a; echo other >b")
    commit(repo, {"later": "base\n"})
    command = f"echo same >a; echo own >b; echo more >c; touch '{repo}/ready'; sleep 600"
    task = await stack.submit(command, checkout=work_pb2.CHECKOUT_WORKTREE)
    await eventually((repo / "ready").exists)
    await stack.running(task)

    first = await reviewer.diff(task, against_task=other.id)

    second = await reviewer.diff(task, first.next_page_token)
    assert changed(first, second) == ["-other", "+own", "+more"]
    with refused("INVALID_ARGUMENT", "another task"):
        await reviewer.diff(task, against_task=task.id)
    with refused("INVALID_ARGUMENT", "not both"):
        await reviewer.diff(task, against_task=other.id, since_commit=first.commit)


@pytest.mark.slow
async def test_tasks_of_two_machines_are_compared(stack, reviewer, join):
    stack.make_repository()
    await join("mini")
    here = await reviewer.done("echo here >a", pinned_machine=MACHINE)
    there = await reviewer.done("echo there >a", pinned_machine="mini")
    await reviewer.once(there, lambda now: now.unsent_machine != "mini")

    assert changed(await reviewer.diff(there, against_task=here.id)) == ["-here", "+there"]
    assert changed(await reviewer.diff(here, against_task=there.id)) == ["-there", "+here"]
