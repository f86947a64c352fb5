"""A task that is sent back has its own work, and nothing else, on the present tip of its base."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import merge_pb2, review_pb2, task_pb2, work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.repos.merging import switching
from tests.runner.scripts import begin
from tests.support.checks import eventually
from tests.support.repositories import commit, files_at, git, make_repository, write

SUCCEEDED = task_pb2.TASK_STATE_SUCCEEDED
MARKED = "<<<<<<< main\ntheirs\n=======\nours\n>>>>>>> task 1"


@pytest.fixture
def repo(stack):
    return stack.make_repository({"a": "old\n", ".gitignore": "*.local\n"})


async def done(stack, *script, **fields):
    task = await stack.ended(await begin(stack, *script, **fields))
    assert task.state == SUCCEEDED, task.end_reason
    return task


async def send_back(reviewer, task):
    await reviewer.reviews.SendBackTask(review_pb2.SendBackTaskRequest(id=task.id))


async def updated(reviewer, task):
    await send_back(reviewer, task)
    return await reviewer.stack.ended(task)


def changed(repo, task):
    span = task.changes.start_commit, task.changes.head_commit
    return git(repo, "diff", "--name-only", *span).split()


def ref(repo, name):
    return git(repo, "for-each-ref", "--format=%(objectname)", f"refs/shiftboss/*/{name}")


async def test_the_agent_only_edits_and_one_merge_commit_results(stack, reviewer, repo, tmp_path):
    look = f"later run (cat a; git status --short) > {tmp_path}/seen"
    before = await done(stack, "edit a ours\\n", look, "later edit a both")
    tip = commit(repo, {"a": "theirs\n", "new": "1\n"})

    task = await updated(reviewer, before)

    assert (task.state, task.changes.unresolved_paths) == (SUCCEEDED, [])
    assert (tmp_path / "seen").read_text() == f"{MARKED}\nUU a\n"
    parents = git(repo, "rev-parse", f"{task.branch}^@").split()
    assert parents == [before.changes.head_commit, tip]
    assert ref(repo, "root") == task.changes.start_commit == tip
    assert (changed(repo, task), git(repo, "show", f"{task.branch}:a")) == (["a"], "both")

    await stack.send(task, "edit more 1")
    await stack.ended(task)

    assert git(repo, "rev-parse", f"{task.branch}^@") == task.changes.head_commit


async def test_nothing_that_the_base_lacks_comes_along(stack, reviewer, repo):
    commit(repo, {"key": "s3cret\n"})
    rejected = await reviewer.done("touch rejected")
    task = await done(stack, "edit own 1", after=[rejected.id])
    await reviewer.archive(rejected)
    git(repo, "reset", "-q", "--hard", "HEAD^")

    task = await updated(reviewer, task)
    await stack.send(task, "edit more 1")
    task = await stack.ended(task)

    assert changed(repo, task) == ["more", "own"]
    assert files_at(repo, task.branch) == {".gitignore", "a", "more", "own"}
    assert ref(repo, "foreign/*") == rejected.changes.head_commit


async def test_a_predecessor_that_was_left_out_and_lands_later_is_not_undone(stack, reviewer, repo):
    first = await reviewer.done("touch first")
    task = await done(stack, "edit own 1", after=[first.id])
    await reviewer.archive(first)
    task = await updated(reviewer, task)
    git(repo, "merge", "-q", first.branch)

    await stack.send(task, "edit more 1")

    assert changed(repo, await stack.ended(task)) == ["more", "own"]


@pytest.mark.parametrize("then", ["true", "git merge -q --no-edit main"])
@pytest.mark.slow
async def test_a_start_that_the_base_has_dropped_stays_the_start(stack, repo, then):
    task = await done(stack, "edit own 1")
    commit(repo, {"key": "s3cret\n"})
    await stack.send(task, "run git merge -q --no-edit main")
    await stack.ended(task)
    git(repo, "reset", "-q", "--hard", "HEAD^")
    commit(repo, {"newer": "1\n"})

    for name in ("second", "third"):
        await stack.send(task, f"run {then}; touch {name}")
        task = await stack.ended(task)

    assert changed(repo, task) == ["own", "second", "third"]


@pytest.mark.slow
async def test_markers_outlast_a_cancel_and_are_never_nested(stack, reviewer, repo):
    before = await done(stack, "edit a ours\\n", f"later run echo > {repo}/on", "later wait never")
    tip = commit(repo, {"a": "theirs\n"})
    await send_back(reviewer, before)
    await stack.written("on")

    assert (await stack.cancel(before)).changes.unresolved_paths == ["a"]

    commit(repo, {"a": "newer\n"})
    task = await updated(reviewer, before)

    assert task.failure_code == task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT
    assert git(repo, "show", f"{task.branch}:a") == MARKED

    await stack.send(task, "edit a both")
    task = await stack.ended(task)

    assert (task.state, task.changes.unresolved_paths) == (SUCCEEDED, [])
    parents = git(repo, "rev-parse", f"{task.branch}^@").split()
    assert parents == [before.changes.head_commit, tip]


async def test_no_uncommitted_or_ignored_file_is_lost(stack, reviewer, repo):
    task = await done(stack, "edit own 1")
    worktree = Path(task.worktree)
    write(worktree, {"by-hand": "1", "stays.local": "mine", "clash.local": "mine"})
    commit(repo, {"clash.local": "the base's"})

    task = await updated(reviewer, task)

    assert changed(repo, task) == ["by-hand", "own"]
    assert (worktree / "stays.local").read_text() == "mine"
    assert (worktree / "clash.local").read_text() == "the base's"
    assert Path(f"{worktree}.copies/update-1/clash.local").read_text() == "mine"


async def test_an_update_that_stopped_before_the_files_is_completed(
    stack, reviewer, repo, monkeypatch
):
    async def crash(*_):
        raise FailedPrecondition("The power failed.")

    task = await done(stack, "edit own 1")
    commit(repo, {"a": "theirs\n"})
    with monkeypatch.context() as patch:
        patch.setattr(switching, "_check_out", crash)
        assert "The power failed." in (await updated(reviewer, task)).end_reason

    task = await updated(reviewer, task)

    assert (task.state, changed(repo, task)) == (SUCCEEDED, ["own"])
    assert Path(task.worktree, "a").read_text() == "theirs\n"


async def test_set_up_runs_again_once_the_conflicts_are_resolved(stack, reviewer, repo):
    write(repo, {".shiftboss.toml": 'set_up = "cat a >> installed.local"'})
    task = await done(stack, "edit a ours\\n", "later edit a both\\n")
    commit(repo, {"a": "theirs\n"})

    task = await updated(reviewer, task)

    assert Path(task.worktree, "installed.local").read_text() == "old\nboth\n"


async def test_set_ups_repair_of_a_lock_file_with_a_conflict_is_work(stack, reviewer, repo):
    commit(repo, {"a.lock": "old\n"})
    resolve = "later run echo both > a; echo unrepaired > a.lock"
    task = await done(stack, "edit a ours\\n", "edit a.lock ours\\n", resolve)
    commit(repo, {"a": "theirs\n", "a.lock": "theirs\n"})
    write(repo, {".shiftboss.toml": 'set_up = "cat a > a.lock; echo token >> a"'})

    task = await updated(reviewer, task)

    assert git(repo, "show", f"{task.branch}:a.lock") == "both"
    assert git(repo, "show", f"{task.branch}:a") == "both"


@pytest.mark.slow
async def test_submodules_follow_the_base(stack, reviewer, repo, tmp_path):
    library = make_repository(tmp_path / "library")
    for name in ("moved", "removed"):
        git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, name)
    git(repo, "commit", "-qm", "Add submodules")
    task = await done(stack, "edit own 1")
    newer = commit(repo / "moved", {"newer": "1\n"})
    git(repo, "rm", "-qf", "removed")
    git(repo, "commit", "-qam", "Change submodules")

    task = await updated(reviewer, task)

    assert changed(repo, task) == ["own"]
    assert git(Path(task.worktree, "moved"), "rev-parse", "HEAD") == newer


@pytest.mark.slow
async def test_a_conflict_on_another_machine_is_known_at_home(stack, reviewer, repo, join):
    await join("mini")
    task = await done(stack, "edit a ours\\n", pinned_machine="mini")
    tip = commit(repo, {"a": "theirs\n"})

    task = await updated(reviewer, task)
    await eventually(lambda: ref(repo, "head") == task.changes.head_commit)
    await reviewer.refresh()

    changes = (await stack.get(task)).changes
    assert (changes.unresolved_paths, changes.start_commit) == (["a"], tip)
    assert ref(repo, "foreign/*") == changes.head_commit
    assert ref(repo, "conflicts")


async def test_a_command_starts_again_from_the_tip(stack, reviewer, repo):
    before = await reviewer.done("echo added >> a")
    commit(repo, {"a": "theirs\n"})

    options = merge_pb2.MergeOptions(send_back=True)
    await reviewer.reviews.MergeTask(review_pb2.MergeTaskRequest(id=before.id, options=options))
    await reviewer.once(before, lambda task: task.changes.merge_commit)

    assert (repo / "a").read_text() == "theirs\nadded\n"
    assert before.changes.head_commit in ref(repo, "kept/*")


async def test_a_reverted_task_has_its_changes_again(stack, reviewer, repo):
    task = await done(stack, "edit own 1")
    await reviewer.merge(task)
    await reviewer.reviews.RevertTask(review_pb2.RevertTaskRequest(id=task.id))
    await reviewer.once(task, lambda t: t.changes.review_state == work_pb2.REVIEW_STATE_REVERTED)
    await reviewer.torn_down(task)

    await stack.send(task, "edit more 1")
    task = await stack.ended(task)

    assert changed(repo, task) == ["more", "own"]
    assert task.changes.start_commit == git(repo, "rev-parse", "main")
