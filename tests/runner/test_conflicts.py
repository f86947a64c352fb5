"""A run that leaves a conflict unresolved has not succeeded."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from tests.runner.scripts import begin, system_messages
from tests.support.checks import refused
from tests.support.repositories import commit, files_at, git

WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}
UNRESOLVED = task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT
OURS = "echo ours > a; git commit -qam Ours"
COMMIT = "git commit -qam Done"
STASH = "echo ours > a; git stash -q; git merge -q other; git stash pop"
FIXTURE = "<<<<<<< HEAD\\nours\\n=======\\ntheirs\\n>>>>>>> other\\n"


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.fixture
def repo(stack):
    """A repository whose branch `other` has changed `a` and the binary `b`."""
    repo = stack.make_repository({"a": "old\n", "b": "\0old", "c": "old\n"})
    git(repo, "switch", "-qc", "other")
    commit(repo, {"a": "theirs\n", "b": "\0theirs"}, "Theirs")
    git(repo, "switch", "-q", "main")
    return repo


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(f"{OURS}; git merge other", id="merge"),
        slow(f"{OURS}; git merge other; git add a", id="staged merge"),
        pytest.param(f"{OURS}; git merge other; {COMMIT}; git reset --hard", id="committed merge"),
        slow(f"{OURS}; git merge --squash other; {COMMIT}", id="committed squash"),
        slow(f"{OURS}; git cherry-pick other", id="cherry-pick"),
        pytest.param(
            f"{OURS}; git rebase other; git add a; GIT_EDITOR=: git rebase --continue",
            id="continued rebase",
        ),
        slow(STASH, id="stash pop"),
        slow(f"{STASH}; {COMMIT}; git reset --hard", id="committed stash pop"),
    ],
)
async def test_a_command_that_leaves_markers_fails(stack, repo, command):
    task = await stack.run(f"{command}; true", **WORKTREE)

    assert (task.failure_code, task.changes.unresolved_paths) == (UNRESOLVED, ["a"])
    assert f"unresolved in a; resolve it on {task.branch}" in task.end_reason


async def test_a_persons_resolution_is_noticed(stack, reviewer, repo):
    task = await stack.run(f"{OURS}; git merge other", **WORKTREE)

    commit(Path(task.worktree), {"a": "both\n"})
    await reviewer.refresh()

    assert not (await stack.get(task)).changes.unresolved_paths


async def test_lines_that_only_look_like_markers_are_no_conflict(stack, reviewer, repo):
    labels = ">>>>>>> Stashed changes\\n>>>>>>> 1234abc (A subject)\\n"
    resolved = f"{OURS}; git merge other; echo both > a; {COMMIT}"

    task = await reviewer.done(f"printf '{FIXTURE}{labels}' > c; cat c > new; {resolved}")

    assert not task.changes.unresolved_paths
    assert git(repo, "show", f"{task.branch}:c").startswith("<<<<<<< HEAD")


async def test_an_agent_gets_a_turn_to_resolve_before_its_check(stack, repo):
    script = (f"run {OURS}; git merge other", "later edit a both")

    task = await stack.ended(await begin(stack, *script, check="grep -x both a"))

    assert (task.state, task.check_result.attempt_count) == (task_pb2.TASK_STATE_SUCCEEDED, 1)
    (told,) = await system_messages(stack, task)
    assert "\n- a\n" in told
    assert "Editing the files is enough" in told
    assert git(repo, "rev-parse", f"{task.branch}^2") == git(repo, "rev-parse", "other")
    assert task.check_result.tree == git(repo, "rev-parse", f"{task.branch}^{{tree}}")


async def test_an_agent_that_never_resolves_fails_until_a_later_run_does(stack, repo):
    task = await stack.ended(await begin(stack, f"run {OURS}; git merge other"))

    assert (task.failure_code, task.changes.unresolved_paths) == (UNRESOLVED, ["a"])
    assert len(await system_messages(stack, task)) == 2
    marked = task.changes.head_commit

    await stack.send(task, "edit a both")
    task = await stack.ended(task)

    assert (task.state, task.changes.unresolved_paths) == (task_pb2.TASK_STATE_SUCCEEDED, [])
    assert git(repo, "for-each-ref", f"refs/shiftboss/*/foreign/{marked}")


async def test_a_rebase_goes_on_once_the_files_are_edited(stack, repo):
    rebase = f"run {OURS}; touch later; git add later; {COMMIT}; git rebase other"

    task = await stack.ended(await begin(stack, rebase, "later edit a both"))

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED
    assert git(repo, "log", "--format=%s", task.branch) == "Done\nOurs\nTheirs\nBegin"
    assert git(repo, "show", f"{task.branch}:a") == "both"
    assert "later" in files_at(repo, task.branch)


async def test_a_conflict_without_markers_takes_a_decision(stack, repo):
    merge = f"printf '\\0ours' > b; {COMMIT}; git merge other"

    command = await stack.run(merge, **WORKTREE)
    agent = await stack.ended(await begin(stack, f"run {merge}"))

    assert (command.failure_code, command.changes.unresolved_paths) == (UNRESOLVED, ["b"])
    assert (agent.state, agent.changes.unresolved_paths) == (task_pb2.TASK_STATE_SUCCEEDED, [])
    (told,) = await system_messages(stack, agent)
    assert "Keep, replace or delete each, and say which you chose:\n- b" in told


async def test_the_commit_has_the_agents_account_of_its_work_and_not_of_a_repair(stack, repo):
    script = ("edit new 1", "say I added a file.", "later edit mended 1")

    task = await stack.ended(await begin(stack, *script, title="Add it", check="cat mended"))

    message = git(repo, "log", "-1", "--format=%B", task.branch)
    assert message == f"Add it\n\nI added a file.\n\nShiftboss-Task: {task.id}"


@pytest.mark.parametrize("in_worktree", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_markers_that_a_person_commits_later_do_not_land(stack, reviewer, repo, in_worktree):
    task = await reviewer.done(OURS)
    git(repo, "merge", "-q", "other")
    checkout = Path(task.worktree)
    if not in_worktree:
        git(repo, "worktree", "remove", task.worktree)
        git(checkout := repo, "switch", "-q", task.branch)
    git(checkout, "merge", "main", check=False)
    git(checkout, "commit", "-qam", "Done")

    with refused("FAILED_PRECONDITION", "left a conflict unresolved in a"):
        await reviewer.merge(task)


@pytest.mark.parametrize("fields", [{}, slow({"check": "true"}, id="with a check")])
async def test_a_rebase_that_cannot_go_on_fails_the_run(stack, repo, fields):
    rebase = f"run {OURS}; git rebase --exec 'echo more >c; false' HEAD^"

    task = await stack.ended(await begin(stack, rebase, **fields))

    assert task.state == task_pb2.TASK_STATE_FAILED
    assert git(repo, "rev-parse", "--short=12", f"{task.branch}-unfinished") in task.end_reason


PICKS = "git switch -qc side other; touch d; git add d; git commit -qm Last; git switch -q -"
PICK = f"{PICKS}; {OURS}; git cherry-pick other side; echo both >a; git add a"
REVERTS = f"touch d; git add d; git commit -qm Last; {OURS}; echo more >a; {COMMIT}"
REVERT = f"{REVERTS}; git revert --no-edit HEAD^ HEAD^^; echo both >a; git add a"


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(PICK, id="cherry-pick"),
        slow(f"{PICK}; {COMMIT}", id="committed cherry-pick"),
        slow(f"{PICKS}; touch d; git cherry-pick other side; true", id="a file in the way"),
        slow(REVERT, id="revert"),
    ],
)
async def test_a_series_that_stops_before_its_last_commit_fails_the_run(stack, repo, command):
    task = await stack.run(command, **WORKTREE)

    assert task.state == task_pb2.TASK_STATE_FAILED
    assert git(repo, "log", "--all", "-1", "--format=%h", "--grep=^Last") in task.end_reason
    assert "progress" not in git(task.worktree, "status")


@pytest.mark.slow
async def test_a_series_that_stops_at_its_last_commit_is_whole(stack, repo):
    task = await stack.run(PICK.replace("other side", "side other"), **WORKTREE)

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED
    assert "d" in files_at(repo, task.branch)


@pytest.mark.slow
async def test_an_agents_revert_goes_on_after_its_own_commit(stack, repo):
    task = await stack.ended(await begin(stack, f"run {REVERT}; {COMMIT}"))

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED
    assert "d" not in files_at(repo, task.branch)
