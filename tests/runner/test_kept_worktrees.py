"""Nothing that happens by itself removes a worktree that is in use or has new changes."""

import os
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest, ListTasksRequest
from shiftboss_common.contracts.task_states import awaits_review, is_archived
from tests.support.checks import eventually
from tests.support.occupants import occupant
from tests.support.repositories import branches, commit, files_at, git, write

slow = pytest.mark.slow


@pytest.fixture
def repo(stack):
    return stack.make_repository({"README": "hello\n", ".gitignore": "*.db\n__pycache__\n"})


async def merged_by_hand(reviewer, repo):
    task = await reviewer.done("touch own made.db")
    git(repo, "merge", "-q", task.branch)
    return task, Path(task.worktree)


async def why_kept(reviewer, task):
    now = await reviewer.once(task, lambda now: now.kept_worktrees)
    assert not (now.teardown.problem or now.teardown.failure_count)
    [why] = now.kept_worktrees.values()
    return why


async def archive(stack, task):
    await stack.scheduler.ArchiveTask(ArchiveTaskRequest(id=task.id))


@pytest.mark.parametrize("edit", [write, pytest.param(commit, marks=slow)])
async def test_work_after_a_merge_by_hand_is_reviewed(stack, reviewer, repo, edit):
    task, tree = await merged_by_hand(reviewer, repo)
    edit(tree, {"more": "1"})

    await reviewer.refresh()

    assert awaits_review(await stack.get(task)) and (tree / "made.db").exists()
    patch = (await reviewer.diff(task)).patch
    assert "b/more" in patch and "b/own" not in patch


@slow
async def test_edits_are_left_alone_while_their_author_is_there(stack, reviewer, repo):
    task, tree = await merged_by_hand(reviewer, repo)
    write(tree, {"more": "1"})

    with occupant(cwd=tree):
        await reviewer.refresh()
        assert "using it and it has changes" in await why_kept(reviewer, task)
        assert git(tree, "status", "--porcelain") == "?? more"

    back = await reviewer.once(task, awaits_review)
    assert "more" in files_at(repo, task.branch) and not back.kept_worktrees


@slow
@pytest.mark.parametrize("how", ["cwd", "stdout"])
async def test_a_landed_tasks_worktree_goes_once_it_is_free(stack, reviewer, repo, how):
    task = await reviewer.done("touch own made.db")
    tree = Path(task.worktree)

    with (
        (tree / "made.db").open("a") as file,
        occupant(**{how: {"cwd": tree, "stdout": file}[how]}) as server,
    ):
        await reviewer.merge(task)
        assert f"cat (process {server.pid}) is using it" in await why_kept(reviewer, task)
        listed = await stack.scheduler.ListTasks(ListTasksRequest())
        assert [one.id for one in listed.tasks] == [task.id] and (tree / "own").exists()

    assert not (await reviewer.torn_down(task)).kept_worktrees
    assert not tree.exists() and branches(repo) == {"main"}


@slow
@pytest.mark.parametrize("moved_in", [False, True])
async def test_a_newer_ignored_file_stays_until_it_is_given_up(stack, reviewer, repo, moved_in):
    task, tree = await merged_by_hand(reviewer, repo)
    write(tree, {"mine.db": "1"})
    if moved_in:
        os.utime(tree / "mine.db", (0, 0))

    await reviewer.refresh()

    assert "mine.db in it has changed" in await why_kept(reviewer, task)
    await archive(stack, task)
    await reviewer.torn_down(task)
    assert not tree.exists()


@slow
async def test_caches_do_not_keep_a_worktree(stack, reviewer, repo):
    task, tree = await merged_by_hand(reviewer, repo)
    write(tree, {"__pycache__/a.pyc": "", "tool.db/CACHEDIR.TAG": "", "tool.db/b": ""})

    await reviewer.refresh()

    await reviewer.torn_down(task)
    assert not tree.exists()


@slow
@pytest.mark.parametrize(
    ("commands", "why"),
    [
        ([("worktree", "lock", ".")], "locked"),
        ([("switch", "--detach"), ("commit", "--allow-empty", "-m", "Mine")], "on no branch"),
    ],
)
async def test_what_only_git_knows_keeps_a_worktree(stack, reviewer, repo, commands, why):
    task, tree = await merged_by_hand(reviewer, repo)
    for command in commands:
        git(tree, *command)
    head = git(tree, "rev-parse", "HEAD")

    await reviewer.refresh()

    assert why in await why_kept(reviewer, task)
    assert git(tree, "rev-parse", "HEAD") == head


@slow
async def test_a_child_with_new_work_outlasts_its_parent(stack, reviewer, repo):
    parent = await reviewer.done("true")
    child = await reviewer.done("touch own", parent_task=parent.id)
    write(Path(child.worktree), {"more": "1"})

    await reviewer.archive(parent)

    back = await reviewer.once(child, lambda now: now.changes.file_count == 2)
    assert awaits_review(back) and Path(child.worktree, "more").exists()


@slow
async def test_another_machine_keeps_a_worktree_and_returns_new_work(stack, reviewer, repo, join):
    await join("mini")
    task = await stack.run("touch own", checkout=work_pb2.CHECKOUT_WORKTREE, pinned_machine="mini")
    assert task.state == task_pb2.TASK_STATE_SUCCEEDED
    tree = Path(task.worktree)

    with occupant(cwd=tree):
        await reviewer.merge(task)
        assert "on mini stays, since cat" in await why_kept(reviewer, task)
        await reviewer.torn_down(task)
        write(tree, {"more": "1"})

    await reviewer.once(task, lambda now: not is_archived(now))
    assert "b/more" in (await reviewer.diff(task)).patch and tree.exists()
    await reviewer.merge_as_shown(task)
    assert (repo / "more").exists()
    await eventually(lambda: not tree.exists())
