"""What is committed of a worktree and what is not, against real git."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.repo_ops import inclusions
from shiftboss_runner.repo_ops.merges import checkouts
from shiftboss_runner.repos.supplied import copies, excludes, ignored, side_effects
from tests.runner.test_repos import asked, repo, repos, tree, with_submodule, work  # noqa: F401 - Fixtures.
from tests.support import programs
from tests.support.repositories import ISOLATED, commit, files_at, git, write

# ruff: noqa: F811


async def saved(repos, work):
    """Save, and return the changed paths. The diff from before must have shown just that."""
    shown = await repos.snapshot(work)
    await repos.save(work)
    assert git(work.repository, "rev-parse", f"{work.task.branch}^{{tree}}") == shown
    return set((await repos.branch_status(work)).paths)


async def set_up(repos, work, files, *, recorded=True):
    inside = repos.git(work).at(work.task.worktree)
    await side_effects.begin_set_up(inside, await repos.snapshot(work))
    write(inside.directory, files)
    if recorded:
        await repos.record_set_up(work)


def ever_touched(repo, revision):
    return set(git(repo, "log", "-m", "--format=", "--name-only", f"main..{revision}").split())


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
async def test_a_file_that_git_overlooks_is_saved(repos, work, tree, flag):
    git(tree, "update-index", flag, "a")
    write(tree, {"a": "edited\n"})

    assert await saved(repos, work) == {"a"}


@pytest.mark.parametrize("mode", ["--no-sparse-index", "--sparse-index"])
async def test_work_outside_a_sparse_checkout_is_saved(repos, repo, mode):
    commit(repo, {"in/a": "a", "out/b": "b", "out/c": "c"})
    git(repo, "sparse-checkout", "set", mode, "in")
    work = await repos.ensure(asked(repo))
    assert not Path(work.task.worktree, "out").exists()
    write(Path(work.task.worktree), {"out/b": "edited", "out/new": "new"})

    assert await saved(repos, work) == {"out/b", "out/new"}

    git(work.task.worktree, "read-tree", "HEAD")  # Forgets which files are absent on purpose.
    assert await saved(repos, work) == {"out/b", "out/new"}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["cherry-pick", "revert", "merge"])
async def test_what_is_half_done_is_seen_with_reftable(repos, tmp_path, monkeypatch, command):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(programs.installed("newest-git"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    (repo := tmp_path / "tables").mkdir()
    git(repo, "init", "-q", "--initial-branch=main", "--ref-format=reftable")
    commit(repo, {"a": "a\n"})
    git(repo, "switch", "-qc", "other")
    commit(repo, {"a": "theirs\n"})
    git(repo, "switch", "-q", "main")
    work = await repos.ensure(asked(repo, submitter_path=os.environ["PATH"]))
    for checkout in (repo, Path(work.task.worktree)):
        commit(checkout, {"a": "mine\n"})
        git(checkout, command, "other", check=False)
        git(checkout, "add", "a")

    assert f"A {command} was left half done" in "".join(await repos.save(work))
    assert "currently" not in git(work.task.worktree, "status")
    with pytest.raises(FailedPrecondition, match=f"`git {command}` is under way"):
        await checkouts.idle_checkout(repos.git(work), "main")


async def test_a_copy_leaves_all_commits_and_an_upload_agrees_with_the_end(repos, repo, work, tree):
    write(repo, {".mcp.json": "token"})
    await copies.copy_in(repos.git(work), work, [])
    git(tree, "switch", "-qc", "side")
    commit(tree, {"b": "b", ".mcp.json": "token"}, "Add b")
    git(tree, "switch", "-q", work.task.branch)
    clean = commit(tree, {"c": "c"}, "Add c")
    git(tree, "merge", "-qm", "Join", "side")
    git(tree, "rm", "-q", "--cached", ".mcp.json")
    git(tree, "commit", "-qm", "Remove the token")
    uploaded = await repos.cleaned(work, git(tree, "rev-parse", "HEAD"))

    assert await saved(repos, work) == ever_touched(repo, work.task.branch) == {"b", "c"}
    assert git(tree, "rev-parse", "HEAD", "HEAD^").split() == [uploaded, clean]
    assert git(tree, "log", "-1", "--format=%an %s", "HEAD^2") == "Ada Add b"
    assert (tree / ".mcp.json").read_text() == "token"


async def test_a_copy_that_the_base_comes_to_track_stays(repos, repo, work, tree):
    write(repo, {"CLAUDE.md": "rules"})
    await copies.copy_in(repos.git(work), work, [])
    commit(tree, {"b": "b"})
    commit(repo, {"CLAUDE.md": "rules"})
    (tree / "CLAUDE.md").unlink()
    git(tree, "merge", "--no-commit", "main")

    assert await saved(repos, work) == {"b"}
    assert "CLAUDE.md" in files_at(tree, "HEAD")


async def test_set_ups_files_are_no_work_even_once_the_task_changes_them(repos, work, tree):
    await set_up(repos, work, {"a": "rewritten\n", "conf/local": "secret"})
    write(tree, {"conf/mine": "x"})
    git(tree, "add", "-A")
    git(tree, "commit", "-qm", "All")

    assert await saved(repos, work) == ever_touched(tree, "HEAD") == {"conf/mine"}
    assert (tree / "a").read_text() == "rewritten\n"

    write(tree, {"a": "rewritten, and edited\n", "conf/local": "secret, and edited"})
    assert await saved(repos, work) == {"conf/mine"}
    assert (await repos.uncommitted(work)).left_out == ["a"]
    assert (await repos.uncommitted(work)).ignored == ["conf/local"]


async def test_a_set_up_that_was_cut_short_leaves_no_work(repos, work):
    await set_up(repos, work, {"a": "rewritten\n", ".env": "secret"}, recorded=False)

    assert await saved(repos, work) == set()


async def test_only_the_worktrees_git_ignores_a_copy(repos, repo, work, tree, tmp_path):
    write(repo, {"odd [1]*": "token", "../patterns": "*.swp"})
    git(repo, "config", "core.excludesFile", str(tmp_path / "patterns"))
    await copies.copy_in(repos.git(work), work, ["odd*"])
    write(tree, {"mine": "x", "mine.swp": "x"})
    for _ in range(2):  # As before each run.
        await excludes.write(repos.git(work).at(tree))
    env = excludes.added_to({"PATH": os.environ["PATH"], **ISOLATED}, tree)

    def untracked(directory):
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        return subprocess.check_output(command, cwd=directory, env=env, text=True).splitlines()

    assert untracked(tree) == ["mine"] and untracked(repo) == ["odd [1]*"]


async def test_output_is_left_out_and_what_may_be_work_is_not(repos, repo):
    commit(repo, {"web/node_modules/a/a.js": "a", "old/bower_components/b.js": "b"})
    work = await repos.ensure(asked(repo))
    tree = Path(work.task.worktree)
    output = ["node_modules/a.js", "src/__pycache__/a.pyc", "target/CACHEDIR.TAG", "target/app"]
    output += ["env/pyvenv.cfg", "env/lib/a.py", "tool/pyvenv.cfg", "tool/bin/python"]
    real = ["web/node_modules/b/node_modules/c.js", "tool/main.py", "build/make.py", "vendor/a.go"]
    real += ["tests/fixtures/node_modules/a.js", *(f"src/{n}.py" for n in range(600))]
    write(tree, {name: name for name in (*output, *real)})
    (tree / "old").rename(tree / "new")
    git(tree, "add", "node_modules")

    moved = {"old/bower_components/b.js", "new/bower_components/b.js"}
    assert await saved(repos, work) == {*real, *moved}
    assert (await repos.branch_status(work)).changes.left_out_paths == [
        *("env/", "node_modules/", "src/__pycache__/", "target/", "tool/bin/", "tool/pyvenv.cfg")
    ]
    assert all((tree / name).exists() for name in output)


async def test_a_checks_file_is_work_once_the_task_writes_it(repos, work, tree):
    inside = repos.git(work).at(tree)
    write(tree, {"mine.py": "x"})
    before = await side_effects.written_by_task(inside)
    write(tree, {"mine.py": "formatted", "report.xml": "x", "stub.py": "x"})
    await side_effects.record_check(inside, before)
    write(tree, {"stub.py": "filled in"})

    assert await saved(repos, work) == {"mine.py", "stub.py"}


async def test_source_is_not_taken_for_a_cache(repos, work, tree):
    real = {"lib/new.c", "lib/CMakeLists.txt", "tests/fixtures/p.egg-info/PKG-INFO"}
    output = ["lib/CMakeCache.txt", "lib/CMakeFiles/a.o", "p.egg-info/PKG-INFO"]
    output += ["out/CMakeCache.txt", "out/app", "tests/fixtures/__pycache__/a.pyc"]
    write(tree, dict.fromkeys((*real, *output), "x"))

    assert await saved(repos, work) == real


async def checked(repos, work, files):
    inside = repos.git(work).at(work.task.worktree)
    before = await side_effects.written_by_task(inside)
    write(inside.directory, files)
    await side_effects.record_check(inside, before)


async def test_a_checks_file_is_no_work_once_the_check_writes_it_again(repos, work, tree):
    await checked(repos, work, {"cov.xml": "failed", "stub.py": "x"})
    write(tree, {"cov.xml": "the agent's try", "stub.py": "filled in"})
    await checked(repos, work, {"cov.xml": "passed"})

    assert await saved(repos, work) == {"stub.py"}


async def test_packages_and_what_the_check_rebuilds_are_not_kept(repos, work, tree):
    write(tree, {"ignored/app.o": "x", "ignored/report": "x", "node_modules/a.js": "x"})
    await checked(repos, work, {"ignored/app.o": "built again"})

    assert (await repos.uncommitted(work)).worth_keeping == ["ignored/report"]


async def test_the_tasks_ignored_files_are_kept_each_time(repos, work, tree):
    await set_up(repos, work, {"ignored/cache.db": "x"})
    write(tree, {"ignored/__pycache__/a.pyc": "x", "ignored/node_modules/a.js": "x"})

    for text, place in (("first", "ignored/report"), ("second", "archive-2/ignored/report")):
        write(tree, {"ignored/report": text})
        assert (await repos.branch_status(work)).changes.ignored_paths == ["ignored/report"]
        [note] = (await repos.uncommitted(work)).keep()
        assert f"{tree}.files" in note and Path(f"{tree}.files", place).read_text() == text
    assert Path(f"{tree}.files/ignored/report").read_text() == "first"


async def test_a_set_up_with_no_record_is_told_by_its_time(repos, work, tree):
    write(tree, {"ignored/old": "secret"})
    await ignored.mark_set_up(repos.git(work).at(tree), set())
    await asyncio.sleep(0.02)  # A file's time is only as fine as the kernel's tick.
    write(tree, {"ignored/new": "x"})

    assert (await repos.branch_status(work)).changes.ignored_paths == ["ignored/new"]


async def test_only_the_named_files_are_included_and_never_set_ups(repos, work, tree):
    await set_up(repos, work, {".env": "secret"})
    write(tree, {"ignored/report": "x", "node_modules/a.js": "x", "late": "x"})

    status = await inclusions.include(repos, work, ["ignored", "./node_modules/"])

    assert status.paths == ["ignored/report", "node_modules/a.js"]
    for path, words in ((".env", "made by set_up"), ("late", "no ignored"), ("../x", "no ignored")):
        with pytest.raises(FailedPrecondition, match=words):
            await inclusions.include(repos, work, [path])
    assert await saved(repos, work) == {"ignored/report", "node_modules/a.js", "late"}


@pytest.mark.usefixtures("with_submodule")
async def test_the_same_holds_in_a_submodule(repos, repo):
    commit(repo / "lib", {".gitignore": "*.log\n"})
    git(repo, "commit", "-qam", "Upgrade the library")
    work = await repos.ensure(asked(repo))
    await set_up(repos, work, {"lib/.env": "secret", "new": "set-up's"})
    write(Path(work.task.worktree), {"lib/new": "x", "lib/results.log": "x"})

    await repos.save(work)

    recorded = git(repo, "rev-parse", f"{work.task.branch}:lib")
    assert files_at(repo / "lib", recorded) == {"README", ".gitignore", "new"}
    assert (await repos.uncommitted(work)).ignored == ["lib/results.log"]


async def test_a_merged_task_starts_again_although_set_up_changed_a_file(repos, repo, work, tree):
    await set_up(repos, work, {"a": "rewritten\n"})
    write(tree, {"own": "x", "node_modules/a.js": "left out"})
    await repos.save(work)
    git(repo, "merge", work.task.branch)
    work.task.changes.CopyFrom((await repos.branch_status(work)).changes)
    work.task.changes.merge_commit = work.task.changes.head_commit
    work.task.changes.review_state = work_pb2.REVIEW_STATE_MERGED
    commit(repo, {"a": "newer\n", "node_modules/a.js": "tracked"})

    await repos.ensure(work)

    assert (tree / "a").read_text() + (tree / "node_modules/a.js").read_text() == "newer\ntracked"
    assert await saved(repos, work) == set()
