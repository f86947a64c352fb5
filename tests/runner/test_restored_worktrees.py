"""Reconciling a restored worktree with a repository that has changed since the backup."""

import asyncio
import random
import shutil
import tarfile

import pytest

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_cli.daemon.backups.restoring import restore_backup
from shiftboss_cli.daemon.backups.writing import write_backup
from shiftboss_common.contracts import restored
from shiftboss_common.db.schema import migrate
from shiftboss_common.home import Home
from shiftboss_load.service import MIGRATIONS
from shiftboss_runner.backups.restoring import mark_worktrees
from shiftboss_runner.repo_ops.handler import Handler
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import ignored, side_effects
from tests.support.repositories import (
    ISOLATED,
    branches,
    commit,
    files_at,
    git,
    make_repository,
    write,
)

BRANCH = "shiftboss/1-work"


class Site:
    """One home's worktrees, with the record of task 1 as its scheduler would keep it."""

    def __init__(self, home, repository, task=None):
        self.home, self.repository = home, repository
        self.repos = Repos(home, ISOLATED, launcher=None)
        self.task = task_pb2.Task(id="1", title="Work", create_time={"seconds": 1})
        if task:
            self.task.CopyFrom(task)

    @property
    def work(self):
        return self.repos.work_of(self.task, str(self.repository), repo_ops_pb2.Depot())

    @property
    def worktree(self):
        return self.repos.worktree_path(self.work)

    async def run(self, files=None):
        work = await self.repos.ensure(self.work)
        write(self.worktree, files or {})
        await self.repos.save(work)
        self._hear(await self.repos.branch_status(work))

    async def set_up(self, files):
        before = await ignored.untracked(inside := self.repos.git(self.work).at(self.worktree))
        write(self.worktree, files)
        await ignored.mark_set_up(inside, before)

    async def operate(self, kind, **fields):
        if kind == "MERGE":
            return await self._merge()
        kind = repo_ops_pb2.RepoOpKind.Value(f"REPO_OP_KIND_{kind}")
        fields = fields if "entries" in fields else {"task": self.task, **fields}
        op = repo_ops_pb2.RepoOp(kind=kind, repository=str(self.repository), **fields)
        result = await Handler(self.repos, None, lambda _task: "", lambda _work: False).handle(op)
        assert not result.problem
        if result.branch_status.branch:
            self._hear(result.branch_status)
        return result

    async def back_up(self):
        file = self.home.path.with_name(f"{self.home.path.name}.tar.gz")
        file.unlink(missing_ok=True)
        await asyncio.to_thread(write_backup, self.home, file)
        return file, Site(self.home, self.repository, self.task).task

    async def restore(self, backup, name="new"):
        """Restore a backup into a new home or, if `name` is None, in place of this one."""
        (file, task), home = backup, Home(self.home.path.with_name(name or self.home.path.name))
        shutil.rmtree(home.path, ignore_errors=True)
        assert (await asyncio.to_thread(restore_backup, file, home)).unknown_worktrees == []
        mark_worktrees(home, lambda _id: task.changes)  # As from the scheduler's database.
        return Site(home, self.repository, task)

    async def _merge(self):
        """Take the merge queue's steps, and return the result of the first."""
        shown = await self.operate("PREVIEW_MERGE")
        await self.operate("PREVIEW_MERGE", reviewed_commit=shown.commit)
        self.task.merge.create_time.GetCurrentTime()
        self.task.merge.work.start_commit = self.task.changes.start_commit
        self.task.merge.work.head_commit = self.task.changes.head_commit
        entries = [repo_ops_pb2.MergeEntry(task=self.task)]
        [step] = (await self.operate("PLAN_MERGES", entries=entries)).steps
        [step] = (await self.operate("LAND_MERGES", entries=entries, checked_tree=step.tree)).steps
        assert not step.problem
        self._hear(step.branch_status)
        return shown

    def _hear(self, status):
        self.task.base, self.task.branch = status.base, status.branch
        self.task.changes.CopyFrom(status.changes)


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "project", {"README": "", ".gitignore": "out\n.env\n"})


@pytest.fixture
async def old(home, repo):
    migrate(home.database("load"), MIGRATIONS)
    await (site := Site(home, repo)).run({"first": "1"})
    return site


def work_in(repo, revision="main"):
    return files_at(repo, revision) - {"README", ".gitignore", ".shiftboss.toml"}


def collect_garbage(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


@pytest.mark.parametrize("place", [pytest.param("new", marks=pytest.mark.slow), None])
@pytest.mark.parametrize(
    "since", [[], ["TEARDOWN"], ["TEARDOWN", "RESTORE"], ["MERGE", "TEARDOWN"]], ids=str
)
@pytest.mark.slow
async def test_later_commits_win_and_uncommitted_work_gets_a_branch(old, repo, place, since):
    write(old.worktree, {"draft": "mine"})
    backup = await old.back_up()
    (old.worktree / "draft").unlink()
    await old.run({"first": "2", "second": ""})
    for kind in since:
        await old.operate(kind)
    new = await old.restore(backup, place)

    shown = (await new.operate("DIFF")).patch
    merged = await new.operate("MERGE")
    await new.operate("TEARDOWN")

    assert "b/second" in shown and "draft" not in shown
    assert work_in(repo) == {"first", "second"} and (repo / "first").read_text() == "2"
    assert branches(repo) == {"main", f"{BRANCH}-unfinished"}
    assert git(repo, "show", f"{BRANCH}-unfinished:draft") == "mine"
    assert f"is on {BRANCH}-unfinished." in merged.branch_status.notes[-1]
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert not list(new.home.path.glob("worktrees/*/*"))


async def test_uncommitted_work_that_was_committed_since_gets_no_branch(old, repo):
    write(old.worktree, {"draft": ""})
    backup = await old.back_up()
    await old.run({"second": ""})

    await (await old.restore(backup)).operate("MERGE")

    assert work_in(repo) == {"first", "draft", "second"} and branches(repo) == {"main", BRANCH}


async def test_a_merge_that_was_begun_since_does_not_undo_the_base(old, repo):
    backup = await old.back_up()
    commit(repo, {"theirs": ""})
    git(old.worktree, "merge", "--no-commit", "main")

    await (await old.restore(backup)).operate("MERGE")

    assert work_in(repo) == {"first", "theirs"}


async def test_a_file_that_is_no_longer_ignored_does_not_come_back(old, repo):
    write(old.worktree, {"out": "stale"})
    backup = await old.back_up()
    (old.worktree / "out").unlink()
    await old.run({".gitignore": ""})

    await (await old.restore(backup)).operate("MERGE")

    assert work_in(repo) == {"first"}


@pytest.mark.parametrize("collected", [False, True])
async def test_a_deleted_task_comes_back_with_its_work_and_without_its_copies(old, repo, collected):
    write(repo, {"CLAUDE.local.md": "private"})
    await old.operate("RESTORE")
    write(old.worktree, {"draft": ""})
    backup = await old.back_up()
    await old.operate("DELETE")
    commit(repo, {"theirs": ""})
    if collected:
        collect_garbage(repo)

    await (await old.restore(backup)).operate("MERGE")

    assert work_in(repo) == {"first", "draft", "theirs"}


async def test_a_task_that_was_archived_before_the_backup_and_deleted_since_goes_on(old, repo):
    await old.operate("TEARDOWN")
    backup = await old.back_up()
    await old.operate("DELETE")
    new = await old.restore(backup)

    await new.run({"second": ""})

    assert work_in(repo, BRANCH) == {"first", "second"}


@pytest.mark.parametrize("fate", ["merged", "deleted"])
async def test_a_branch_name_that_another_task_has_now_is_left_to_it(old, repo, tmp_path, fate):
    backup = await old.back_up()
    if fate == "merged":
        await old.operate("MERGE")
    await old.operate("TEARDOWN" if fate == "merged" else "DELETE")
    other = Site(Home(tmp_path / "other"), repo)
    other.home.create()
    other.task.create_time.seconds = 2
    await other.run({"foreign": ""})
    new = await old.restore(backup)

    await new.operate("MERGE")
    await new.operate("TEARDOWN")

    assert work_in(repo) == {"first"}
    assert other.task.branch == BRANCH and "foreign" in work_in(repo, BRANCH)
    assert git(other.worktree, "status", "--porcelain") == ""


@pytest.mark.parametrize("place", ["new", None])
async def test_tasks_that_began_after_the_backup_do_not_block_their_ids(old, repo, place):
    backup, queued = await old.back_up(), task_pb2.Task(id="2", create_time={"seconds": 2})
    await Site(old.home, repo, queued).run({"begun": ""})
    await Site(old.home, repo, task_pb2.Task(id="3", create_time={"seconds": 3})).run({"lost": ""})
    home = (await old.restore(backup, place)).home

    await (same := Site(home, repo, queued)).run({"more": ""})
    await (anew := Site(home, repo, task_pb2.Task(id="3"))).run({"other": ""})

    assert work_in(repo, same.task.branch) == {"begun", "more"}
    assert work_in(repo, anew.task.branch) == {"other"}
    assert work_in(repo, "shiftboss/3-task") == {"lost"}


async def test_a_restored_task_can_be_deleted_while_the_old_home_has_its_worktree(old, repo):
    new = await old.restore(await old.back_up())

    assert not (await new.operate("DELETE")).kept

    assert branches(repo) == {"main"} and not list(new.home.path.glob("worktrees/*/*"))


async def test_the_old_home_does_not_undo_the_restored_ones_work_either(old, repo):
    await (await old.restore(await old.back_up())).run({"second": ""})

    await old.operate("SURVEY")
    await old.operate("MERGE")

    assert work_in(repo) == {"first", "second"}


async def test_looking_changes_nothing_until_the_release(old, repo):
    backup = await old.back_up()
    await old.run({"second": ""})
    new = await old.restore(backup)

    await new.operate("SURVEY")
    assert str(old.worktree) in git(repo, "worktree", "list")
    again = await new.restore(await new.back_up(), "newer")
    restored.release(again.home)
    await again.operate("SURVEY")

    assert (again.worktree / "second").exists()
    assert git(again.worktree, "status", "--porcelain") == ""


@pytest.mark.slow
@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("cloned_from", ["checkout", "url"])
async def test_a_submodule_follows_the_repository(home, repo, tmp_path, cloned_from, archived):
    library = make_repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add a library")
    if cloned_from == "url":
        git(repo, "submodule", "deinit", "-q", "lib")
    migrate(home.database("load"), MIGRATIONS)
    old = Site(home, repo)
    old.task.env["GIT_ALLOW_PROTOCOL"] = "file"
    await old.run({"lib/first": ""})
    backup = await old.back_up()
    await old.run({"lib/second": ""})
    link = git(repo, "rev-parse", f"{BRANCH}:lib")
    if archived:
        await old.operate("TEARDOWN")
    new = await old.restore(backup, None)

    await new.run()

    assert git(repo, "rev-parse", f"{BRANCH}:lib") == link
    assert (new.worktree / "lib/second").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
async def test_whatever_happens_around_restores_no_commit_is_undone(old, repo, seed):
    chance, site, expected = random.Random(seed), old, {"first"}
    backups = [await site.back_up()]
    for n in range(10):
        match chance.choice(["run", "run", "archive", "merge", "back up", "restore", "restore"]):
            case "run":
                await site.run({f"file{n}": ""})
                expected.add(f"file{n}")
            case "archive":
                await site.operate("TEARDOWN")
            case "merge":
                await site.operate("MERGE")
            case "back up":
                backups.append(await site.back_up())
            case "restore":
                site = await site.restore(backups[-1], chance.choice([None, f"home{n}"]))

    await site.operate("MERGE")

    assert work_in(repo) == expected


def names_in(backup):
    with tarfile.open(backup[0]) as tar:
        files = (entry.name for entry in tar if entry.isfile())
        return {name.partition("/project/1/")[2] for name in files} - {"", ".git"}


async def test_a_backup_skips_what_set_up_makes_and_keeps_what_nothing_does(old, repo):
    ignores = "deps/\nvendor/\nstamp\n.env\n*.local\nbuild/\ninner/\n"
    write(repo, {".shiftboss.toml": 'set_up = "true"\ncopy = [".env", "deps/key"]'})
    write(repo, {".env": "", "deps/key": ""})
    await old.run({".gitignore": ignores})
    await old.operate("RESTORE")
    await old.set_up({"vendor/code": "", "stamp": ""})
    write(old.worktree, {"deps/package/code": "x" * (5 << 20)})
    large = "x" * (5 << 20)
    write(old.worktree, {"new/notes.local": "", "build/binary": large, "untracked": large})
    git(repo, "worktree", "add", "-q", "--detach", str(old.worktree / "inner/a"))
    write(old.worktree, {"inner/a/draft": large})
    kept = {"README", ".gitignore", "first", "untracked", ".env", "deps/key", "new/notes.local"}
    kept |= {"deps/package/code", "build/binary"}
    kept |= {f"inner/a/{name}" for name in (".git", "README", ".gitignore", "draft")}

    backup = await old.back_up()

    assert names_in(backup) == kept
    await (new := await old.restore(backup, None)).run()
    assert ignored.lacks_set_up(new.worktree)
    await new.set_up({"stamp": ""})
    assert names_in(await new.back_up()) == kept


@pytest.mark.parametrize(
    ("since", "kept"),
    [
        pytest.param({}, set(), id="nothing"),
        pytest.param({"out/a/results": "1"}, {"out/a/seed", "out/a/results"}, id="a file added"),
        pytest.param({"out/a/seed": "edited"}, {"out/a/seed"}, id="a file in a folder edited"),
        pytest.param({".env": "edited"}, {".env"}, id="a file edited"),
    ],
)
async def test_a_backup_keeps_what_was_changed_since_set_up_made_it(old, repo, since, kept):
    write(repo, {".shiftboss.toml": 'set_up = "true"'})
    await old.set_up({"out/a/seed": "", ".env": ""})
    write(old.worktree, since)

    assert names_in(await old.back_up()) == {"README", ".gitignore", "first", *kept}


async def test_a_backup_keeps_older_files_that_set_up_only_ignored(old, repo):
    write(repo, {".shiftboss.toml": 'set_up = "true"'})
    write(old.worktree, {"draft": "", "notes/deep/mine": ""})
    await old.set_up({".gitignore": "draft\ndeep\nmade\n", "made": ""})

    kept = {"README", ".gitignore", "first", "draft", "notes/deep/mine"}
    assert names_in(await old.back_up()) == kept


async def test_with_no_set_up_nothing_is_skipped(old):
    write(old.worktree, {"out/results": "x" * (5 << 20)})

    assert "out/results" in names_in(await old.back_up())


async def test_a_restored_sparse_worktree_has_deleted_nothing(home, repo):
    commit(repo, {"in/a": "a", "far/b": "b"})
    git(repo, "sparse-checkout", "set", "in")
    migrate(home.database("load"), MIGRATIONS)
    await (old := Site(home, repo)).run({"first": "1"})
    write(old.worktree, {"draft": "mine"})
    backup = await old.back_up()
    (old.worktree / "draft").unlink()
    await old.run({"second": ""})

    await (await old.restore(backup, None)).run()

    assert work_in(repo, f"{BRANCH}-unfinished") == {"in/a", "far/b", "first", "draft"}
    assert work_in(repo, BRANCH) == {"in/a", "far/b", "first", "second"}


async def test_a_checks_file_is_no_work_after_a_restore_either(old, repo):
    write(old.worktree, {"coverage.xml": "x"})
    await side_effects.record_check(old.repos.git(old.work).at(old.worktree), {})

    await (await old.restore(await old.back_up(), None)).run()

    assert work_in(repo, BRANCH) == {"first"}
