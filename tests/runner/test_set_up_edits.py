"""What is committed of a tracked file that set-up has changed, against real git."""

from pathlib import Path

import pytest

from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.repo_ops import inclusions
from shiftboss_runner.repos.supplied import side_effects
from tests.runner.test_repos import asked, repo, repos  # noqa: F401 - Fixtures.
from tests.runner.test_saving import saved, set_up
from tests.support.repositories import commit, git, write

# ruff: noqa: F811

PLAIN, EDITED, TOKEN = "a=1\nb=1\nc=1\n", "a=2\nb=1\nc=1\n", "token=SECRET\n"
LOCK = "package-lock.json"


@pytest.fixture
async def work(repos, repo):
    commit(repo, {".npmrc": PLAIN, LOCK: "stale\n"})
    return await repos.ensure(asked(repo))


@pytest.fixture
def tree(work):
    return Path(work.task.worktree)


def edit(tree, files, by_agent):
    write(tree, files)
    if by_agent:
        git(tree, "commit", "-qam", "Edit")


async def saved_for_good(repos, work):
    paths, head = await saved(repos, work), git(work.task.worktree, "rev-parse", "HEAD")
    assert await saved(repos, work) == paths
    assert git(work.task.worktree, "rev-parse", "HEAD") == head
    assert "SECRET" not in git(work.task.worktree, "log", "-p")
    return paths


async def left_out(repos, work):
    return (await repos.branch_status(work)).changes.left_out_paths


@pytest.mark.parametrize("by_agent", [False, True])
async def test_only_the_tasks_edit_is_committed(repos, work, tree, by_agent):
    await set_up(repos, work, {".npmrc": PLAIN + TOKEN})
    edit(tree, {".npmrc": EDITED + TOKEN}, by_agent)

    assert await saved_for_good(repos, work) == {".npmrc"}
    assert git(tree, "show", "HEAD:.npmrc") == EDITED.strip()
    assert (tree / ".npmrc").read_text() == EDITED + TOKEN
    assert not await left_out(repos, work)


@pytest.mark.parametrize("by_agent", [False, True])
async def test_edits_that_conflict_are_left_out_except_in_a_lock_file(repos, work, tree, by_agent):
    await set_up(repos, work, {".npmrc": PLAIN + TOKEN, LOCK: "fresh\n"})
    edit(tree, {".npmrc": f"{PLAIN}{TOKEN}d=1\n", LOCK: "fresh, and more\n"}, by_agent)

    assert await saved_for_good(repos, work) == {LOCK}
    assert git(tree, "show", f"HEAD:{LOCK}") == "fresh, and more"
    assert await left_out(repos, work) == [".npmrc"]
    (await repos.uncommitted(work)).keep()
    assert Path(f"{tree}.files/.npmrc").read_text() == (tree / ".npmrc").read_text()


async def test_commits_from_before_the_set_up_stay(repos, work, tree):
    commit(tree, {".npmrc": f"{PLAIN}d=1\n"})
    head = commit(tree, {".npmrc": f"{PLAIN}d=2\n"})
    await set_up(repos, work, {".npmrc": f"{PLAIN}d=2\n{TOKEN}"})

    await saved_for_good(repos, work)

    assert git(tree, "rev-parse", "HEAD") == head


async def test_an_update_keeps_what_was_left_out_and_forgets_the_set_up(repos, repo, work, tree):
    await set_up(repos, work, {".npmrc": PLAIN + TOKEN})
    write(tree, {".npmrc": f"{PLAIN}{TOKEN}d=1\n"})
    commit(repo, {"other": "x"})

    await repos.update_from_base(work)

    assert Path(f"{tree}.copies/update-1/.npmrc").read_text().endswith("d=1\n")
    write(tree, {".npmrc": f"{PLAIN}d=1\n"})
    assert await saved_for_good(repos, work) == {".npmrc"}


async def test_set_ups_change_can_be_included_by_its_name(repos, work, tree):
    await set_up(repos, work, {".npmrc": PLAIN + TOKEN, LOCK: "fresh\n"})
    assert await saved(repos, work) == set()
    assert await left_out(repos, work) == [".npmrc", LOCK]

    assert (await inclusions.include(repos, work, [LOCK])).paths == [LOCK]

    assert await saved_for_good(repos, work) == {LOCK}
    assert await left_out(repos, work) == [".npmrc"]
    for path in (LOCK, "a", "."):
        with pytest.raises(FailedPrecondition, match="no ignored or left-out file"):
            await inclusions.include(repos, work, [path])


async def test_a_file_that_only_set_up_changed_is_not_kept(repos, work, tree):
    await set_up(repos, work, {".npmrc": PLAIN + TOKEN})

    assert not (await repos.branch_status(work)).changes.kept_folder
    assert (await repos.uncommitted(work)).keep() == []


async def test_a_lock_file_is_work_after_a_conflict_in_its_manifest(repos, work, tree):
    side_effects.record_conflicts(tree, ["packages/app/package.json", ".npmrc"])

    await set_up(repos, work, {".npmrc": PLAIN + TOKEN, LOCK: "fresh\n"})

    assert await saved_for_good(repos, work) == {LOCK}
