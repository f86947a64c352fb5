"""Removing and restoring an archived task's worktree loses no work."""

import shutil
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from tests.support.checks import eventually
from tests.support.repositories import branches, commit, files_at, git, make_repository, write

slow = pytest.mark.slow


async def test_the_work_outlasts_the_worktree_which_comes_back(stack, reviewer):
    settings = (
        """copy = [".env"]\nteardown = 'cat own >"$SHIFTBOSS_PROJECT_DIRECTORY/down" 2>log'"""
    )
    repo = stack.make_repository({".shiftboss.toml": settings, ".gitignore": "cache\n"})
    write(repo, {".env": "1"})
    task = await reviewer.done("echo own >own; mkdir -p cache/inner; touch cache/inner/x")
    write(tree := Path(task.worktree), {"by-hand": "1"})
    (tree / "cache" / "inner").chmod(0o500)

    archived = await reviewer.archive(task)

    assert (archived.worktree, archived.changes.file_count) == ("", 2)
    assert (repo / "down").read_text() == "own\n"
    assert [path.name for path in tree.parent.iterdir()] == [f"{task.id}.files"]
    assert str(tree) not in git(repo, "worktree", "list")
    assert "log" in files_at(repo, git(repo, "rev-list", "-1", "--glob=refs/shiftboss/*/kept/*"))

    assert (await reviewer.unarchive(task)).worktree == str(tree)
    assert {".env", "by-hand", "own"} < {path.name for path in tree.iterdir()}


async def test_a_teardown_that_fails_keeps_the_worktree_until_it_passes(stack, reviewer):
    repo = stack.make_repository({".shiftboss.toml": 'teardown = "echo Still up; exit 3"'})
    task = await reviewer.done("touch own")

    problem = (await reviewer.archive(task)).teardown.problem

    assert "teardown command" in problem and "3: Still up" in problem
    assert Path(task.worktree, "own").exists()
    write(repo, {".shiftboss.toml": ""})
    assert (await reviewer.archive(task)).worktree == ""


@slow
async def test_a_merged_task_comes_back_at_its_base_and_keeps_its_diff(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.merge(await reviewer.done("touch own"))
    await reviewer.torn_down(task)
    tip = commit(repo, {"later": "1"})

    back = await reviewer.unarchive(task)

    assert git(back.worktree, "rev-parse", "HEAD") == tip and back.changes == task.changes
    assert (await reviewer.diff(task)).changes.file_count == 1
    await reviewer.archive(task)
    assert branches(repo) == {"main"}


@slow
async def test_the_users_own_branch_stays_though_it_is_merged(stack, reviewer):
    repo = stack.make_repository()
    git(repo, "branch", "mine")
    await reviewer.torn_down(await reviewer.merge(await reviewer.done("touch a", branch="mine")))
    assert branches(repo) == {"main", "mine"}


@slow
async def test_a_worktree_inside_the_worktree_is_not_deleted_with_work_in_it(stack, reviewer):
    repo = stack.make_repository({".gitignore": "trees\n"})
    task = await reviewer.done("git worktree add -q --detach trees/a && touch trees/a/own")
    inner = Path(task.worktree, "trees/a")

    assert str(inner) in (await reviewer.archive(task)).teardown.problem
    commit(inner, {"own": "1"})
    assert str(inner) in (await reviewer.archive(task)).teardown.problem
    git(inner, "switch", "-qc", "rescued")

    assert (await reviewer.archive(task)).worktree == ""
    assert git(repo, "worktree", "list").count("\n") == 0


@slow
async def test_a_removal_that_was_cut_short_commits_no_deletion(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    (Path(task.worktree).rename(f"{task.worktree}.removed") / "own").unlink()

    await reviewer.archive(task)

    assert "own" in files_at(repo, task.branch)
    assert list(Path(task.worktree).parent.iterdir()) == []


@slow
async def test_a_worktree_whose_repository_is_gone_is_left_to_the_user(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    shutil.rmtree(repo)

    assert "no git repository any more" in (await reviewer.refresh())[0]
    assert "take what you need" in (await reviewer.archive(task)).teardown.problem
    shutil.rmtree(task.worktree)
    assert (await reviewer.archive(task)).worktree == ""


@slow
async def test_a_submodules_work_is_merged_and_outlasts_the_worktree(stack, reviewer, tmp_path):
    repo, library = stack.make_repository(), make_repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add lib")
    task = await reviewer.done("touch lib/own")
    assert "+Subproject commit" in (await reviewer.diff(task)).patch

    await reviewer.torn_down(await reviewer.merge(task))

    assert "own" in files_at(repo / "lib", git(repo, "rev-parse", "main:lib"))


@slow
async def test_a_task_that_never_got_a_branch_is_archived(stack, reviewer):
    repo = stack.make_repository({".shiftboss.toml": 'base = "nope"'})
    task = await stack.run("true", checkout=work_pb2.CHECKOUT_WORKTREE)
    assert task.failure_code == task_pb2.FAILURE_CODE_SET_UP_FAILED

    archived = await reviewer.archive(task)

    assert not archived.HasField("teardown") and branches(repo) == {"main"}


@slow
async def test_a_teardown_outlasts_its_runner_and_delays_no_other_task(stack, reviewer):
    hook = 'cd "$SHIFTBOSS_PROJECT_DIRECTORY"; test -e began || { touch began; sleep 600; }'
    repo = stack.make_repository({".shiftboss.toml": f"teardown = '{hook}'"})
    task = await reviewer.merge(await reviewer.done("touch own"))
    await eventually((repo / "began").exists)
    await reviewer.torn_down(await reviewer.merge(await reviewer.done("touch other")))

    await stack.restart("runner")

    await reviewer.torn_down(task)
    assert branches(repo) == {"main"}
