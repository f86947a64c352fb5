"""Nothing that the task or the user did is lost between the private repository and the real one."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.repos.saving import pod_files
from shiftboss_runner.sandbox.git import collecting, lending, loans, syncing
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.spec import Request
from tests.runner.elsewhere import Elsewhere
from tests.sandbox.test_git import WORKTREE, notes, subjects, succeeded
from tests.support.checks import eventually
from tests.support.repositories import ISOLATED, commit, files_at, git, make_repository, write


class Lent:
    """A checkout in place, whose private repository the test uses as a task's git would."""

    def __init__(self, folder):
        self.project, self.private = make_repository(folder / "project"), folder / "private"
        variables = {"HOME": str(folder), **ISOLATED}
        paths = (folder, self.project, self.project, self.private)
        self._request = Request(Task(id="1"), *paths, variables, os.environ["PATH"])

    async def open(self):
        """Do what the start of each sandbox does."""
        await lending.prepare(self._request)

    async def anew(self):
        shutil.rmtree(self.private)
        await self.open()

    async def sync(self):
        await syncing.sync_all(self.private)

    @property
    def repository(self):
        return Loan.read(loans.folders(self.private)[0]).private.path

    def inside(self, *args, input=None):
        env = {"PATH": os.environ["PATH"], "GIT_DIR": str(self.repository), **ISOLATED}
        env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(self.project / ".git/objects")
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *args]
        done = subprocess.run(
            command, cwd=self.project, env=env, input=input, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done.stdout.strip()

    def commit(self, message):
        self.inside("commit", "-q", "--allow-empty", "-m", message)

    def kept(self):
        return set(git(self.project, "log", "--format=%s", "--glob=refs/shiftboss").splitlines())


@pytest.fixture
async def lent(tmp_path):
    await (lent := Lent(tmp_path)).open()
    return lent


async def test_a_new_branch_and_tag_outlast_the_sandbox_of_the_check(lent):
    lent.inside("switch", "-qc", "feature")
    lent.commit("Work")
    lent.inside("tag", "v1")
    await lent.sync()

    await lent.open()
    lent.inside("branch", "spare")
    await lent.sync()

    assert git(lent.project, "branch", "--show-current") == "feature"
    assert subjects(lent.project, "HEAD") == subjects(lent.project, "v1") == ["Work", "Begin"]


async def test_a_later_private_repository_leaves_the_refs_that_were_kept(lent):
    git(lent.project, "branch", "release")
    for message in ("First", "Second"):
        await lent.anew()
        made = lent.inside("commit-tree", "-m", message, "HEAD^{tree}")
        lent.inside("update-ref", "refs/heads/release", made)
        await lent.sync()

    assert lent.kept() == {"First", "Second"}


async def test_what_both_sides_stage_is_merged(lent):
    write(lent.project, {"users": "1\n", "tasks": "2\n"})
    git(lent.project, "add", "users")
    lent.inside("add", "tasks")

    await lent.sync()

    for staged in (git(lent.project, "ls-files"), lent.inside("ls-files")):
        assert staged.split() == ["README", "tasks", "users"]


async def test_a_ref_that_cannot_be_fetched_does_not_hold_back_the_commits(lent):
    tree, who = lent.inside("write-tree"), "A <a@example.com> 1 +0000"
    text = f"tree {tree}\nparent {'1' * 40}\nauthor {who}\ncommitter {who}\n\nShallow\n"
    lent.inside(
        "tag", "v2", lent.inside("hash-object", "-w", "-t", "commit", "--stdin", input=text)
    )
    lent.inside("branch", "spare")
    lent.commit("Work")

    (note,) = await lending.take_back(lent.private)

    assert "refs/tags/v2 could not be kept" in note
    assert subjects(lent.project, "main") == ["Work", "Begin"]
    assert subjects(lent.project, "spare") == ["Begin"]


async def test_the_users_later_shallow_fetch_and_excludes_reach_the_task(lent, tmp_path):
    origin = make_repository(tmp_path / "origin", {"other": "1\n"})
    commit(origin, {"other": "2\n"}, "Second")
    write(lent.repository, {"info/exclude": "tasks\n"})
    write(lent.project, {".git/info/exclude": "users\n", "users": "", "tasks": ""})
    git(lent.project, "fetch", "-q", "--depth=1", f"file://{origin}", "main:theirs")

    await lent.open()

    assert lent.inside("log", "--format=%s", "theirs") == "Second"
    assert not lent.inside("status", "--porcelain")


async def test_commits_come_once_a_lock_has_gone(lent):
    lent.commit("Work")
    (lock := lent.project / ".git/refs/heads/main.lock").touch()
    await lent.sync()
    lock.unlink()

    assert await lending.take_back(lent.private) == []
    assert subjects(lent.project, "main") == ["Work", "Begin"]


async def test_the_runner_knows_its_own_move_after_a_crash(lent, monkeypatch):
    move = collecting._move

    async def crash(*args):
        await move(*args)
        raise SystemError

    lent.commit("First")
    with monkeypatch.context() as patched, pytest.raises(SystemError):
        patched.setattr(collecting, "_move", crash)
        await lent.sync()
    lent.commit("Second")

    await lent.sync()

    assert subjects(lent.project, "main") == ["Second", "First", "Begin"]


async def test_if_both_commit_the_tasks_commit_is_kept_even_if_its_objects_had_come(lent):
    lent.commit("Task's")
    (lock := lent.project / ".git/refs/heads/main.lock").touch()
    await lent.sync()
    lock.unlink()
    commit(lent.project, {"users": "1\n"}, "User's")

    await lent.sync()

    assert subjects(lent.project, "main") == ["User's", "Begin"] and "Task's" in lent.kept()


def test_a_pods_files_bring_no_git_folder(tmp_path):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name in ("x/file", "x/.git/config", "y/.GIT/config", "z/.git"):
            tar.addfile(tarfile.TarInfo(name))

    assert pod_files._extract(archive.getvalue(), tmp_path, "0" * 40) == {"x/file"}
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["file"]


@pytest.mark.slow
async def test_the_work_in_a_worktree_that_the_task_added_outlasts_the_archive(stack):
    project = stack.make_repository({".gitignore": "inner\n"})
    script = """
    git worktree add -q --detach inner; git -C inner commit -q --allow-empty -m Adrift
    echo unsaved > inner/file
    """
    task = await succeeded(stack, script, checkout=WORKTREE)

    await stack.scheduler.ArchiveTask(ArchiveTaskRequest(id=task.id))

    await eventually(lambda: not Path(task.worktree).exists())
    assert Path(f"{task.worktree}.files/inner/file").read_text() == "unsaved\n"
    assert "Adrift" in subjects(project, "--glob=refs/shiftboss")


@pytest.mark.slow
async def test_branches_and_stashes_come_home_from_another_machine(stack, host, tmp_path):
    project, mini = stack.make_repository(), Elsewhere(stack, host, "mini", tmp_path / "mini")
    await mini.start()
    script = """
    git config user.name A; git config user.email a@example.com; start=$(git branch --show-current)
    git switch -qc spare; git commit -q --allow-empty -m Spare; git switch -q $start
    echo aside > README; git stash -q; echo work > work
    """
    try:
        await mini.connected()
        task = await succeeded(stack, script, checkout=WORKTREE, pinned_machine="mini")
        await eventually(lambda: "Spare" in subjects(project, "--glob=refs/shiftboss"))
    finally:
        await mini.close()

    said = (await notes(stack, task)).splitlines()
    (stash,) = (note.split()[-1].rstrip(".") for note in said if "stash/" in note)
    assert git(project, "show", f"{stash}:README") == "aside"


@pytest.mark.slow
async def test_the_automatic_commit_follows_the_tasks_excludes_and_filters(stack, tmp_path):
    project, mark = stack.make_repository(), tmp_path / "project" / "mark"
    script = f"""
    echo scratch >> "$(git rev-parse --git-path info/exclude)"; echo mine > scratch
    echo '*.txt filter=loud' >> "$(git rev-parse --git-path info/attributes)"; echo quiet > new.txt
    git config filter.loud.clean 'touch {mark}; tr a-z A-Z'
    git config 'filter.loud.clean=touch {mark}; cat #.clean' cat
    """

    task = await succeeded(stack, script, checkout=WORKTREE)

    assert files_at(project, task.branch) == {"README", "new.txt"}
    assert git(project, "show", f"{task.branch}:new.txt") == "QUIET"
    assert list(task.changes.ignored_paths) == ["scratch"] and not mark.exists()
