"""A task's branch and worktree against real git, with no run around them."""

import os
import shutil
from pathlib import Path

import pytest

from shiftboss.internal.runner.v1.repo_ops_pb2 import Predecessor
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.git import run as runner_git
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work
from tests.runner.processes import alive
from tests.support import repositories
from tests.support.checks import eventually
from tests.support.repositories import branches, commit, files_at, git, make_repository, write


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "un dépôt", {"a": "a\n", ".gitignore": "ignored\n"})


@pytest.fixture
def repos(home):
    launcher = Launcher()
    yield Repos(home, {"PATH": os.environ["PATH"], **repositories.ISOLATED}, launcher)
    launcher.close()


def asked(repo, *predecessors, id="1", **fields):
    task = Task(id=id, title="Fix", directory=str(repo), **{"base": "main", **fields})
    return Work(task, repo, predecessors)


@pytest.fixture
async def work(repos, repo):
    return await repos.ensure(asked(repo))


@pytest.fixture
def tree(work):
    return Path(work.task.worktree)


async def saved_paths(repos, work):
    await repos.save(work)
    assert git(work.task.worktree, "status", "--porcelain") == ""
    assert git(work.task.worktree, "branch", "--show-current") == work.task.branch
    return set((await repos.branch_status(work)).paths)


async def as_predecessor(repos, work, **changes):
    found = (await repos.branch_status(work)).changes
    found.MergeFrom(work_pb2.Changes(**changes))
    return Predecessor(task=work.task.id, branch=work.task.branch, changes=found)


async def test_a_task_finds_its_branch_again_and_its_namesake_does_not(repos, repo, work, tree):
    write(tree, {"unsaved": "x"})
    assert (await repos.ensure(asked(repo))).task == work.task

    namesake = await repos.ensure(asked(repo, create_time={"seconds": 5}))

    assert namesake.task.branch == "shiftboss/1-fix-2"
    assert git(f"{tree}.kept-1", "branch", "--show-current") == "shiftboss/1-fix"
    assert not (tree / "unsaved").exists()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"base": "nope"}, "has no branch nope to start from"),
        ({"base": "--help"}, "has no branch --help to start from"),
        ({"branch": "main~0"}, "has no branch main~0;"),
        ({"base": "other", "branch": "main"}, "main is checked out in"),
        ({"base": "", "branch": "main"}, "both the task's branch and its base"),
    ],
)
async def test_what_cannot_be_started_from_is_named(repos, repo, fields, words):
    git(repo, "branch", "other")
    with pytest.raises(ShiftbossError, match=words):
        await repos.ensure(asked(repo, **fields))
    assert git(repo, "for-each-ref", "refs/shiftboss") == ""


async def test_a_repository_with_no_commit_or_no_branch_is_named(repos, repo, tmp_path):
    git(repo, "switch", "-q", "--detach")
    with pytest.raises(ShiftbossError, match="HEAD is detached"):
        await repos.ensure(asked(repo, base=""))
    with pytest.raises(ShiftbossError, match="has no commit"):
        await repos.ensure(asked(make_repository(tmp_path / "new", {})))


async def test_a_base_may_be_on_origin_alone_and_share_its_name_with_a_tag(repos, repo, tmp_path):
    repositories.add_origin(repo, tmp_path / "origin")
    git(repo, "tag", "next")
    tip = commit(repo, {"b": "b"})
    git(repo, "push", "-q", "origin", "main:refs/heads/next")

    work = await repos.ensure(asked(repo, base="next"))

    assert (await repos.branch_status(work)).changes.start_commit == tip


@pytest.mark.parametrize(
    "move",
    [
        ("switch", "-qc", "mine"),
        ("switch", "-q", "--detach"),
        ("switch", "-qc", "mine", "main"),
        ("branch", "-m", "renamed"),
    ],
)
async def test_work_is_brought_back_from_wherever_the_agent_went(repos, work, tree, move):
    commit(tree, {"first": "1"})
    git(tree, *move)
    commit(tree, {"second": "2"})
    write(tree, {"third": "3", "ignored": "4"})

    assert await saved_paths(repos, work) == {"first", "second", "third"}


async def test_work_elsewhere_that_conflicts_gets_a_branch_of_its_own(repos, repo, work, tree):
    commit(tree, {"a": "ours"})
    git(tree, "switch", "-qc", "theirs", "main")
    write(tree, {"a": "theirs"})

    await saved_paths(repos, work)

    assert git(repo, "show", "shiftboss/1-fix:a") == "ours"
    assert git(repo, "show", "shiftboss/1-fix-unfinished:a") == "theirs"
    assert git(repo, "rev-parse", "theirs") == git(repo, "rev-parse", "main")


@pytest.mark.parametrize(
    ("command", "branch"),
    [("rebase", "shiftboss/1-fix-unfinished"), ("merge", "shiftboss/1-fix")],
)
async def test_what_was_left_half_done_is_kept(repos, repo, work, tree, command, branch):
    commit(tree, {"a": "ours"})
    commit(tree, {"later": "1"})
    commit(repo, {"a": "theirs", "unrelated": "2"})
    git(tree, command, "main", check=False)
    write(tree, {"a": "mended", "new": "3"})

    assert await saved_paths(repos, work) == {"a", "later", "new"}
    assert git(repo, "show", f"{branch}:a") == "mended"
    assert "progress" not in git(tree, "status")


async def test_a_stale_lock_and_nested_repositories_lose_nothing(repos, repo, work, tree):
    inner = commit(make_repository(tree / "app"), {"x": "1"})
    write(make_repository(tree / "empty", {}), {"y": "2"})
    Path(git(tree, "rev-parse", "--absolute-git-dir"), "index.lock").touch()

    assert await saved_paths(repos, work) == {"app/README", "app/x", "empty/y"}
    assert git(repo, "for-each-ref", "--points-at", inner)


@pytest.fixture
def with_submodule(repo, tmp_path):
    library = make_repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add a library")
    shutil.rmtree(library)


@pytest.mark.usefixtures("with_submodule")
async def test_a_submodule_that_the_base_moved_is_not_moved_back(repos, repo):
    work = await repos.ensure(asked(repo))
    newer = commit(repo / "lib", {"newer": "1"})
    git(repo, "commit", "-qam", "Upgrade the library")
    git(work.task.worktree, "merge", "main")
    write(Path(work.task.worktree), {"own": "2"})

    await repos.save(work)

    assert git(repo, "rev-parse", f"{work.task.branch}:lib") == newer
    assert (await repos.branch_status(work)).paths == ["own"]


@pytest.mark.usefixtures("with_submodule")
async def test_a_submodule_comes_from_the_users_checkout_and_its_work_goes_there(repos, repo):
    work = await repos.ensure(asked(repo))
    write(Path(work.task.worktree), {"lib/new": "1"})

    (note,) = await repos.save(work)

    recorded = git(repo, "rev-parse", f"{work.task.branch}:lib")
    assert files_at(repo / "lib", recorded) == {"README", "new"}
    assert recorded in note
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("command", ["rebase", "merge"])
@pytest.mark.parametrize("own", [{"own"}, set()], ids=["with work", "without"])
async def test_a_newer_base_is_no_part_of_the_changes(repos, repo, work, tree, command, own):
    write(tree, dict.fromkeys(own, "1"))
    await repos.save(work)
    commit(repo, {"newer": "2"})
    git(tree, command, "main")

    assert await saved_paths(repos, work) == own


async def test_neither_is_a_predecessors_work_beside_a_newer_base(repos, repo, work, tree):
    commit(tree, {"first": "1"})
    second = await repos.ensure(asked(repo, await as_predecessor(repos, work), id="2"))
    commit(Path(second.task.worktree), {"second": "2"})
    commit(repo, {"newer": "3"})
    git(second.task.worktree, "merge", "main")

    assert await saved_paths(repos, second) == {"second"}


async def test_the_changes_outlast_a_merge_and_the_branch(repos, repo, work, tree):
    commit(tree, {"own": "1"})
    await repos.save(work)
    git(repo, "merge", work.task.branch)
    git(repo, "worktree", "remove", str(tree))
    git(repo, "branch", "-d", work.task.branch)

    status = await repos.branch_status(work)

    assert (status.paths, status.worktree) == (["own"], "")


@pytest.mark.parametrize("pulled", [True, False], ids=["in the base", "merged on the forge"])
async def test_a_merged_task_and_its_follower_start_from_the_base(repos, repo, work, tree, pulled):
    commit(tree, {"own": "1"})
    merge = commit(repo, {"own": "1"}, "Squashed") if pulled else "f" * 40
    merged = {"merge_commit": merge, "review_state": work_pb2.REVIEW_STATE_MERGED}
    before = await as_predecessor(repos, work, **merged)
    git(repo, "worktree", "remove", str(tree))
    git(repo, "branch", "-D", work.task.branch)
    commit(repo, {"newer": "2"})

    follower = await repos.ensure(asked(repo, before, id="2"))
    revived = await repos.ensure(asked(repo, branch=work.task.branch, changes=before.changes))

    for each in (follower, revived):
        assert {"own", "newer"} <= files_at(repo, each.task.branch)
        assert await saved_paths(repos, each) == set()
    assert branches(repo) == {"main", "shiftboss/1-fix", "shiftboss/2-fix"}


async def test_filters_apply_as_large_file_storage_needs(repos, repo):
    for way in ("clean", "smudge"):
        git(repo, "config", f"filter.swap.{way}", "tr ab ba")
    commit(repo, {".gitattributes": "*.big filter=swap\n", "old.big": "a"})
    work = await repos.ensure(asked(repo))
    write(Path(work.task.worktree), {"new.big": "a"})

    await repos.save(work)

    assert Path(work.task.worktree, "old.big").read_text() == "a"
    assert git(repo, "show", f"{work.task.branch}:new.big") == "b"


async def test_a_hook_leaves_no_process(repos, work):
    status, pid = await repos.run_hook(work, "sleep 600 & echo $!; exit 3", 60)

    assert status == 3
    assert not alive(pid)


async def test_git_is_ended_with_its_children_when_its_time_is_up(repo):
    with pytest.raises(ShiftbossError, match="`git slow` did not finish"):
        await runner_git.git(
            repo, "-c", "alias.slow=!sleep 600 & echo $! > pid; wait", "slow", timeout=1
        )
    if (repo / "pid").exists():  # On a busy machine the file may not be written yet.
        await eventually(lambda: not alive((repo / "pid").read_text()))
