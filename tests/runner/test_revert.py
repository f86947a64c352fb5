"""Taking a merged task back, by a revert or by `git reset`, and merging it again."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_MERGE, MERGE_STYLE_SQUASH
from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_MERGED, REVIEW_STATE_REVERTED
from tests.support.checks import refused
from tests.support.repositories import commit, files_at, git

slow = pytest.mark.slow


@pytest.mark.parametrize("style", [MERGE_STYLE_MERGE, pytest.param(MERGE_STYLE_SQUASH, marks=slow)])
async def test_a_reverted_task_can_be_merged_again(stack, reviewer, style):
    repo = stack.make_repository()
    task = await reviewer.done("touch own", title="Own")
    await reviewer.torn_down(await reviewer.merge(task, options={"style": style}))
    commit(repo, {"later": "1"})

    changes = (await reviewer.revert(task)).changes

    assert (changes.review_state, changes.merge_commit) == (REVIEW_STATE_REVERTED, "")
    assert changes.revert_commit == git(repo, "rev-parse", "main")
    assert git(repo, "log", "-1", "--format=%s") == 'Revert "Own"'
    assert files_at(repo, "main") == {"README", "later"} and not (repo / "own").exists()
    assert (await reviewer.unarchive(task)).changes.review_state == REVIEW_STATE_REVERTED
    again = await reviewer.merge(task, options={"style": style})
    assert again.changes.review_state == REVIEW_STATE_MERGED
    assert files_at(repo, "main") == {"README", "later", "own"}
    assert git(repo, "log", "-1", "--format=%P") == changes.revert_commit


@slow
async def test_a_revert_takes_back_only_what_the_landing_added(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own shared")
    commit(repo, {"shared": ""})
    await reviewer.merge(task)

    await reviewer.revert(task)

    assert files_at(repo, "main") == {"README", "shared"}


@slow
async def test_a_merge_by_hand_is_reverted_unless_that_conflicts(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >own")
    git(repo, "merge", "-q", task.branch)
    await reviewer.refresh()
    commit(repo, {"own": "2\n"})

    with refused("FAILED_PRECONDITION", "conflicts with later changes to main in own"):
        await reviewer.revert(task)

    commit(repo, {"own": "1\n"})
    await reviewer.revert(task)
    assert files_at(repo, "main") == {"README"}


@pytest.mark.parametrize("restarted", [pytest.param(False, marks=slow), True])
async def test_a_merge_that_was_reset_away_is_made_again(stack, reviewer, restarted):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    before = commit(repo, {"later": "1"})
    await reviewer.torn_down(await reviewer.merge(task))
    commit(repo, {"dropped": "1"})
    if restarted:
        await reviewer.unarchive(task)
    git(repo, "reset", "-q", "--hard", before)

    with refused("FAILED_PRECONDITION", "would change nothing"):
        await reviewer.revert(task)
    merged = await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "later", "own"}
    assert git(repo, "log", "main", "--", "dropped") == ""
    assert merged.changes.merge_commit == git(repo, "rev-parse", "main")
    assert (await reviewer.torn_down(task)).changes.review_state == REVIEW_STATE_MERGED


@slow
async def test_a_revert_that_was_reset_away_does_not_count(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.merge(await reviewer.done("touch own"))
    await reviewer.revert(task)
    git(repo, "reset", "-q", "--hard", "main^")

    again = await reviewer.merge(task)

    assert again.changes.merge_commit == task.changes.merge_commit == git(repo, "rev-parse", "main")
    await reviewer.revert(task)
    assert files_at(repo, "main") == {"README"}


@slow
async def test_a_revert_that_was_rewritten_still_counts(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.merge(await reviewer.done("touch own"))
    await reviewer.revert(task)
    git(repo, "commit", "-q", "--amend", "-m", "Reworded")

    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "own"}


@pytest.mark.parametrize(
    "way_back", ["merge", *(pytest.param(way, marks=slow) for way in ("send", "send restarted"))]
)
async def test_a_revert_undoes_every_landing_and_all_come_back(stack, reviewer, way_back):
    repo = stack.make_repository()
    task = await reviewer.torn_down(await reviewer.merge(await stack.run("edit a 1", "scripted")))
    commit(repo, {"mine": "1"})
    await stack.send(task, "edit b 1")
    await reviewer.torn_down(await reviewer.merge(await stack.ended(task)))
    if "restarted" in way_back:
        await reviewer.unarchive(task)

    changes = (await reviewer.revert(task)).changes

    assert files_at(repo, "main") == {"README", "mine"}
    assert (changes.review_state, changes.file_count) == (REVIEW_STATE_REVERTED, 2)
    if "send" in way_back:
        await stack.send(task, "say Still right.")
        await stack.ended(task)
    await reviewer.merge(task)
    assert files_at(repo, "main") == {"README", "mine", "a", "b"}


@pytest.mark.parametrize("later", [[], pytest.param(["x", "y"], marks=slow)])
async def test_a_reverted_task_can_be_mended_by_hand(stack, reviewer, later):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >good; echo 2 >bad")
    await reviewer.torn_down(await reviewer.merge(task))
    await reviewer.revert(task)
    await reviewer.unarchive(task)
    worktree = Path((await reviewer.once(task, lambda now: now.worktree)).worktree)
    git(worktree, "rm", "-q", "bad")
    git(worktree, "commit", "-qm", "Mend")
    await reviewer.refresh()
    for name in later:
        commit(worktree, {name: name})
        await reviewer.refresh()

    task = await stack.get(task)

    assert not task.changes.merge_commit and not task.HasField("archive_time")
    await reviewer.merge_as_shown(task)
    assert files_at(repo, "main") == {"README", "good", *later}


@pytest.mark.parametrize(
    "how", ["merge", *(pytest.param(way, marks=slow) for way in ("squash", "unseen", "on mini"))]
)
async def test_a_revert_undoes_a_merge_by_hand_and_its_follow_up(stack, reviewer, join, how):
    repo, fields = stack.make_repository(), {}
    if how == "on mini":
        await join(fields.setdefault("pinned_machine", "mini"))
    task = await stack.run("edit a 1", "scripted", **fields)
    await reviewer.diff(task)  # The branch has then come home.
    commit(repo, {"mine": "1"})
    git(repo, "merge", "--squash" if how == "squash" else "--no-commit", task.branch)
    git(repo, "commit", "-qm", "By hand")
    if how != "unseen":
        await reviewer.refresh()
        await reviewer.torn_down(task)
    await stack.send(task, "edit a 2\nedit b 1")
    await reviewer.torn_down(await reviewer.merge(await stack.ended(task)))

    await reviewer.revert(task)

    assert files_at(repo, "main") == {"README", "mine"}
    await reviewer.merge(task)
    assert (repo / "a").read_text() + (repo / "b").read_text() == "21"
