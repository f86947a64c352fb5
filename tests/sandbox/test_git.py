"""Git works in a sandbox, and the task's commits reach the project's repository."""

import os
import subprocess

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2, work_pb2
from tests.runner.elsewhere import Elsewhere
from tests.support import programs, repositories
from tests.support.checks import eventually
from tests.support.repositories import commit, git

ON = sandbox_pb2.SANDBOX_MODE_ON
WORKTREE = work_pb2.CHECKOUT_WORKTREE


async def succeeded(stack, script, **fields):
    task = await stack.run(f"set -e\n{script}", sandbox=ON, **fields)
    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, (task.end_reason, await stack.output(task))
    return task


def subjects(project, revisions):
    return git(project, "log", "--format=%s", revisions).splitlines()


async def notes(stack, task):
    return "\n".join(await stack.texts(task, "note"))


EVERYDAY = """
echo one > one; git add -A; git commit -qm One
echo more >> one; git stash -q; git rebase -q other; git stash pop -q; git commit -qam Two
echo aside > README; git stash -q
git branch spare HEAD^; git gc -q
echo staged > staged.log; git add --force staged.log
"""


@pytest.mark.parametrize("checkout", [WORKTREE, work_pb2.CHECKOUT_IN_PLACE])
async def test_everyday_commands_work_and_nothing_is_lost(stack, checkout):
    project = stack.make_repository({"README": "hello\n", ".gitignore": "*.log\n"})
    git(project, "switch", "-qc", "other")
    commit(project, {"other": "other\n"}, "Other")
    git(project, "switch", "-q", "main")

    task = await succeeded(stack, EVERYDAY, checkout=checkout)

    if checkout == WORKTREE:
        assert subjects(project, f"{task.branch}^") == ["Two", "One", "Other", "Begin"]
        assert "staged.log" in repositories.files_at(project, task.branch)
        assert repositories.branches(project) == {"main", "other", task.branch}
        kept = git(project, "for-each-ref", "--format=%(refname)", "refs/shiftboss/*/sandbox/**")
        spare, stash = kept.split()
        assert spare.removesuffix("spare") in await notes(stack, task)
    else:
        assert subjects(project, "main") == ["Two", "One", "Other", "Begin"]
        assert git(project, "status", "--porcelain") == "A  staged.log"
        spare, stash = "refs/heads/spare", "stash@{0}"
    assert subjects(project, spare)[0] == "One"
    assert git(project, "show", f"{stash}:README") == "aside"
    git(project, "fsck", "--strict")


def with_a_conflict(stack):
    project = stack.make_repository()
    git(project, "switch", "-qc", "other")
    commit(project, {"README": "theirs\n"}, "Theirs")
    git(project, "switch", "-q", "main")
    return project


@pytest.mark.slow
@pytest.mark.parametrize("command", ["merge", "cherry-pick"])
async def test_a_conflict_is_noticed_even_if_it_is_staged(stack, command):
    with_a_conflict(stack)
    script = f"echo ours > README; git commit -qam Ours; git {command} other; git add -A"

    task = await stack.run(script, sandbox=ON, checkout=WORKTREE)

    assert task.failure_code == task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT, task.end_reason
    assert f"A {command} was left half done" in await notes(stack, task)


@pytest.mark.slow
async def test_the_runner_continues_a_rebase_and_the_check_sees_that(stack):
    project = with_a_conflict(stack)
    script = "run echo ours > README; git commit -qam Ours; git rebase other; echo both > README"
    check = (
        'test "$(git log -1 --format=%s)" = Ours && git diff --quiet HEAD && ! git rebase --abort'
    )

    task = await stack.run(script, "scripted", access=task_pb2.ACCESS_EDIT, check=check)

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
    assert subjects(project, task.branch) == ["Ours", "Theirs", "Begin"]
    assert git(project, "show", f"{task.branch}:README") == "both"


@pytest.mark.slow
async def test_commits_come_home_during_the_run_and_after_a_restart(stack):
    project = stack.make_repository()
    script = (
        "git commit -q --allow-empty -m Early; until [ -e go ]; do sleep 0.1; done; rm go;"
        " git commit -q --allow-empty -m Late"
    )
    task = await stack.submit(script, sandbox=ON, checkout=WORKTREE)

    async def has_come_home():
        return "Early" in subjects(project, "--branches")

    await eventually(has_come_home)
    await stack.restart("runner")
    (worktree,) = stack.home.path.glob(f"worktrees/*/{task.id}")
    (worktree / "go").touch()
    task = await stack.ended(task)

    assert subjects(project, task.branch) == ["Late", "Early", "Begin"]


@pytest.mark.slow
async def test_a_malformed_commit_is_refused_and_the_files_are_saved(stack):
    project = stack.make_repository()
    script = """
    echo work > file; git add file
    bad=$(printf 'tree %s\\nauthor nobody\\n\\nBad\\n' $(git write-tree) |
        git hash-object -w -t commit --literally --stdin)
    echo $bad > "$(git rev-parse --git-path "$(git symbolic-ref HEAD)")"
    """

    task = await succeeded(stack, script, checkout=WORKTREE)

    assert "is refused; its files stay" in await notes(stack, task)
    assert git(project, "show", f"{task.branch}:file") == "work"
    git(project, "fsck", "--strict")


@pytest.mark.slow
async def test_a_submodule_that_the_task_adds_is_saved(stack):
    project = stack.make_repository()
    script = """
    git init -q /tmp/lib; git -C /tmp/lib -c user.name=A -c user.email=a@b commit --allow-empty -m A
    git -c protocol.file.allow=always submodule add /tmp/lib lib; git commit -qm Lib
    """

    task = await succeeded(stack, script, checkout=WORKTREE)

    assert git(project, "ls-tree", task.branch, "lib").startswith("160000")
    assert not git(task.worktree, "status", "--porcelain")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["reftable", "sha256", "bare", "shallow", "borrowing"])
async def test_commits_come_home_in_each_layout(stack, tmp_path, layout):
    origin = stack.make_repository()
    commit(origin, {"second": "2\n"}, "Second")
    project, program = tmp_path / "clone", "git"
    if layout == "reftable":
        program = programs.installed("newest-git")
        (stack.bin / "git").unlink()
        (stack.bin / "git").symlink_to(program)

    def run(*args):
        env = {"PATH": os.environ["PATH"], **repositories.ISOLATED}
        return subprocess.check_output([program, *args], env=env, cwd=tmp_path, text=True).strip()

    options = {"reftable": "--ref-format=reftable", "bare": "--bare", "borrowing": "--shared"}
    if layout == "sha256":
        run("init", "-q", "--object-format=sha256", "--initial-branch=main", project)
        commit(project, {"README": "hello\n"})
    elif layout == "shallow":
        run("clone", "-q", "--depth=1", f"file://{origin}", project)
    else:
        run("clone", "-q", options[layout], origin, project)
    if layout == "bare":
        run("-C", project, "worktree", "add", "-q", "main")
    script = (
        "echo new > new; git add -A; git -c user.name=A -c user.email=a@b commit -m New; git log"
    )
    directory = project / "main" if layout == "bare" else project

    task = await succeeded(stack, script, checkout=WORKTREE, directory=str(directory))

    assert run("-C", project, "log", "-1", "--format=%s", task.branch) == "New"


@pytest.mark.slow
async def test_commits_come_home_from_another_machine(stack, host, tmp_path):
    project, mini = stack.make_repository(), Elsewhere(stack, host, "mini", tmp_path / "mini")
    await mini.start()
    try:
        await mini.connected()
        script = "echo new > new; git add -A; git -c user.name=A -c user.email=a@b commit -m New"
        task = await succeeded(stack, script, checkout=WORKTREE, pinned_machine="mini")

        async def has_come_home():
            return task.branch in repositories.branches(project) and "New" in subjects(
                project, task.branch
            )

        await eventually(has_come_home)
    finally:
        await mini.close()
    assert task.sandboxed and subjects(project, task.branch) == ["New", "Begin"]
