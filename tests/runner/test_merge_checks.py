"""The merge queue's checks run in a worktree that is kept for their base."""

import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest, GetTaskDeletionRequest
from shiftboss_cli.daemon.backups.contents import Walk
from shiftboss_common.text.units import MIB
from shiftboss_runner.repo_ops.check_teardowns import KEPT_UNUSED
from shiftboss_runner.repos.supplied.manifests import affects_set_up
from shiftboss_scheduler.decide.model import Basis
from tests.runner.merge_checks import CheckedProject
from tests.support.checks import eventually
from tests.support.repositories import branches, commit, files_at, git, make_repository, write
from tests.support.searching import files_with

slow = pytest.mark.slow
ANEW = ["teardown", "set_up", "check"]


@pytest.fixture
def project(stack, reviewer, tmp_path):
    return CheckedProject(stack, reviewer, tmp_path / "journal")


async def test_a_check_runs_on_the_merged_tree_and_has_no_branch(stack, reviewer, project):
    project.configure("cat a b .env; git symbolic-ref -q HEAD; touch litter", copy=[".env"])
    task = await reviewer.done("echo A >a")
    commit(project.repo, {"b": "B\n"})
    write(project.repo, {".env": "E\n"})

    await project.queue(task)

    check = await project.check_of(await project.landed(task))
    assert await stack.output(check) == "A\nB\nE\n"
    assert check.check_result.passed
    assert check.check_result.tree == git(project.repo, "rev-parse", "main^{tree}")
    assert not (check.branch or check.worktree or check.HasField("changes"))
    assert git(project.repo, "for-each-ref", f"refs/shiftboss/{check.id}-*/*") == ""
    assert "litter" not in files_at(project.repo, "main")


async def test_ignored_files_stay_and_what_a_check_left_goes(stack, project):
    look = "echo * made/*; cat README; git symbolic-ref -q HEAD"
    mess = (
        "echo no >README; touch left made/left kept.cache; mkdir -p empty/er; git init -q nested;"
        " git switch -qc own$$; git add left; git commit -qm Left"
    )
    project.configure(f"{look}; {mess}", set_up="mkdir made tmp; touch made/it")
    await project.land("touch a")
    [own] = (name for name in branches(project.repo) if name.startswith("own"))
    tip = git(project.repo, "rev-parse", own)

    check = await project.check_of(await project.land("touch b"))

    assert await stack.output(check) == "README a b kept.cache made tmp made/it\nhello\n"
    steps = project.steps_with_ids()
    assert [name for name, _ in steps] == ["set_up", "check", *ANEW]
    assert len({id for _, id in steps}) == 1
    assert git(project.repo, "rev-parse", own) == tip


@pytest.mark.parametrize(
    ("install", "expected"),
    [
        pytest.param("cat code >copy.cache", ANEW, id="repeatable"),
        pytest.param(
            "mkdir once.cache && cat code >copy.cache", [*ANEW[:2], *ANEW], id="not", marks=slow
        ),
    ],
)
async def test_a_check_never_sees_what_was_installed_from_another_tree(
    stack, project, install, expected
):
    write(stack.directory, {"install.cache": install})  # So that `set_up` does not name the code.
    project.configure("cat copy.cache", set_up=f"sh {stack.directory}/install.cache")
    await project.land("echo 1 >code")
    project.steps()

    check = await project.check_of(await project.land("echo 2 >code"))

    assert (check.check_result.output.strip(), project.steps()) == ("2", expected)


@pytest.mark.parametrize(
    "action",
    [
        pytest.param(["switch", "-qc", "old", "main^"], id="a branch without the file"),
        pytest.param(["switch", "-q", "lax"], id="a branch with another check", marks=slow),
        pytest.param(["checkout", "main^^", "."], id="no check in the working file", marks=slow),
    ],
)
async def test_the_bases_check_holds_whatever_is_checked_out(stack, reviewer, action):
    repo = stack.make_repository({".shiftboss.toml": ""})
    git(repo, "switch", "-qc", "lax")
    commit(repo, {".shiftboss.toml": 'check = "true"'})
    git(repo, "switch", "-q", "main")
    git(repo, "rm", "-q", ".shiftboss.toml")
    git(repo, "commit", "-qm", "No settings")
    commit(repo, {".shiftboss.toml": 'check = "test ! -e bad"'})
    task = await reviewer.done("touch bad")
    git(repo, *action)

    [task] = await reviewer.merge_all(task)

    assert task.merge.refusal_code == "CHECK_FAILED"


@slow
async def test_python_sees_no_code_of_an_earlier_check(stack, project):
    run = "import os, m, importlib.util as u; print(m.x, bool(u.find_spec('old')))"
    project.configure(f'{sys.executable} -c "{run}; import old.part" 2>&-; true')
    await project.land("echo x=1 >m.py; mkdir old; touch old/part.py")
    [worktree] = project.worktrees()
    assert (worktree / "old/__pycache__").exists()
    second = int((worktree / "m.py").stat().st_mtime)

    check = await project.check_of(await project.land("echo x=2 >m.py; rm -r old"))

    assert await stack.output(check) == "2 False\n"
    assert int((worktree / "m.py").stat().st_mtime) > second


@slow
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param(lambda p: commit(p.repo, {"web/yarn.lock": ""}), ANEW, id="lock file"),
        pytest.param(lambda p: commit(p.repo, {"bin/prepare": ""}), ANEW, id="named file"),
        pytest.param(lambda p: p.configure(set_up=":"), ANEW, id="command"),
        pytest.param(lambda p: write(p.repo, {".env": "other"}), ANEW, id="copied file"),
        pytest.param(lambda p: (p.worktrees()[0] / ".git").unlink(), ANEW, id="no .git"),
        pytest.param(lambda p: shutil.rmtree(p.worktrees()[0]), ANEW[1:], id="no folder"),
        pytest.param(lambda p: shutil.rmtree(p.repo / ".git/worktrees"), ANEW, id="no entry"),
        pytest.param(
            lambda p: next(p.repo.glob(".git/worktrees/checks-*/index")).write_text("x" * 99),
            ANEW,
            id="broken index",
        ),
    ],
)
async def test_a_worktree_that_is_outdated_or_broken_is_made_anew(
    reviewer, project, change, expected
):
    write(project.repo, {".env": "one"})
    project.configure(set_up=": ./bin/prepare", copy=[".env"])
    await reviewer.torn_down(await project.land("touch a"))
    first = {id for _, id in project.steps_with_ids()}
    change(project)

    await project.land("touch b")

    steps = project.steps_with_ids()
    assert [name for name, _ in steps] == expected
    assert steps[-1][1] not in first  # A kept worktree keeps the id of the check that made it.
    assert git(project.repo, "worktree", "list").count("/checks-") == len(project.worktrees()) == 1


@pytest.mark.parametrize(
    ("path", "command", "expected"),
    [
        ("web/package-lock.json", "npm ci", True),
        ("requirements/dev.txt", "true", True),
        ("scripts/set-up.sh", "cd scripts && sh 'set-up.sh'", True),
        ("set up.sh", "sh 'set up.sh'", True),
        ("db/1.sql", "cat db/*.sql | psql", True),
        ("Makefile", "make deps", True),
        ("Makefile", "npm ci", False),
        ("src/c", "npm ci", False),
        ("src/app.py", "pip install -e . && rm -rf build/*", False),
        ("src/clock.py", "uv sync", False),
    ],
)
def test_which_files_a_set_up_depends_on(path, command, expected):
    assert affects_set_up(path, command) is expected


@slow
async def test_a_set_up_that_changes_a_tracked_file_runs_for_each_check(project):
    project.configure("grep -q patched README", set_up="echo patched >>README")

    await project.land("touch a")
    await project.land("touch b")

    assert project.steps() == ["set_up", "check", *ANEW]


@slow
async def test_a_failure_that_the_worktree_caused_blames_nobody(project):
    project.configure("test ! -e poison.cache && touch poison.cache")
    await project.land("touch a")
    project.steps()

    await project.land("touch b")

    assert project.steps()[-3:] == ANEW


@slow
async def test_a_task_that_breaks_the_set_up_is_blamed(reviewer, project):
    project.configure(set_up="test ! -e bad.lock || { echo no such package; false; }")
    await project.queue(task := await reviewer.done("touch bad.lock"))

    task = await project.outcome(task)

    check = await project.check_of(task)
    assert check.failure_code == task_pb2.FAILURE_CODE_SET_UP_FAILED
    assert (task.merge.refusal_code, check.last_message) == ("CHECK_FAILED", "no such package")


async def test_a_fault_of_the_machine_is_not_the_trees(stack, reviewer, project):
    task = await reviewer.done("touch a")
    commit(project.repo, {".gitattributes": "README filter=broken\n"})
    for name, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git(project.repo, "config", f"filter.broken.{name}", value)

    await project.queue(task)

    merge = (await project.outcome(task)).merge
    assert (merge.refusal_code, project.steps()) == ("CHECK_NOT_RUN", [])
    assert "filter" in merge.reason
    git(project.repo, "config", "filter.broken.smudge", "cat")
    await project.queue(task)
    await project.landed(task)


@slow
async def test_submodules_are_checked_out_and_cleaned(stack, project, tmp_path):
    library = make_repository(tmp_path / "library", {"code": "1\n"})
    git(project.repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    git(project.repo, "commit", "-qm", "Add the library")
    project.configure("cat lib/*; echo 9 >lib/code; echo 9 >lib/litter")
    await project.land("touch a")

    same = await project.check_of(await project.land("touch b"))
    commit(project.repo / "lib", {"code": "2\n"})
    git(project.repo, "commit", "-qam", "Update the library")
    updated = await project.check_of(await project.land("touch c"))

    assert (await stack.output(same), await stack.output(updated)) == ("1\n", "2\n")
    assert project.steps() == ["set_up", "check", *ANEW, *ANEW]


@slow
@pytest.mark.parametrize(
    ("step", "expected"), [("check", ["set_up", "check"]), ("set_up", ["set_up", *ANEW])]
)
async def test_a_check_outlasts_its_runner(stack, reviewer, project, step, expected):
    begun, go = stack.directory / "begun.cache", stack.directory / "go.cache"
    project.configure(**{step: f"echo >{begun}; until test -e {go}; do sleep 0.05; done"})
    await project.queue(task := await reviewer.done("touch a"))
    await stack.written(begun.name)
    check = await project.check_of(task)

    await stack.restart("runner")
    go.touch()

    await project.landed(task)
    assert (await stack.get(check)).check_result.passed
    assert project.steps() == expected


@slow
async def test_a_worktree_with_variables_is_torn_down_while_they_are_known(stack, project):
    project.configure("echo $DATABASE >url.cache")

    await project.land("touch a", env={"DATABASE": "postgres-for-one"})

    assert project.steps() == ["set_up", "check", "teardown"]
    assert project.worktrees() == []


@slow
async def test_no_worktree_keeps_the_work_of_a_deleted_task(stack, reviewer, project):
    project.configure("cat leak >>seen.cache; test ! -e leak")
    await project.queue(task := await reviewer.done("echo hunter2 | tr a-z A-Z >leak"))
    await project.outcome(task)
    assert files_with(project.worktrees()[0], "HUNTER2")

    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=task.id))

    async def is_done():
        left = await stack.scheduler.GetTaskDeletion(GetTaskDeletionRequest(id=task.id))
        return not left.pending

    await eventually(is_done)
    assert files_with(stack.home.path / "worktrees", "HUNTER2") == []
    assert "/checks-" not in git(project.repo, "worktree", "list")


@slow
async def test_unneeded_worktrees_are_removed(stack, reviewer, project, clock):
    git(project.repo, "branch", "release")
    await reviewer.torn_down(await project.land("touch a", base="release"))
    await project.land("touch b")
    of_main, _ = project.worktrees()
    git(project.repo, "branch", "-D", "release")
    project.steps()
    clock.advance(datetime.now(UTC) - clock.now())
    stack.runner_clock = clock

    await stack.restart("runner")
    await eventually(lambda: {path.stem for path in of_main.parent.glob("ch*")} == {of_main.name})

    clock.advance(KEPT_UNUSED)
    await stack.restart("runner")
    await eventually(lambda: not list(of_main.parent.glob("checks-*")))

    assert project.steps() == ["teardown", "teardown"]
    assert "/checks-" not in git(project.repo, "worktree", "list")


@slow
async def test_a_moved_repository_gets_a_new_worktree(stack, reviewer, project, tmp_path):
    await reviewer.torn_down(await project.land("touch a"))
    [former] = project.worktrees()
    moved = project.repo.rename(tmp_path / "moved")
    await stack.restart("runner")
    await eventually(lambda: not list(former.parent.glob("checks-*")))

    await project.land("touch b", directory=str(moved))

    assert git(moved, "worktree", "list").count("/checks-") == len(project.worktrees()) == 1


async def test_a_backup_leaves_the_worktree_out(stack, reviewer, project):
    await reviewer.torn_down(await project.land("touch a"))
    taken = []

    Walk(lambda name, *_: taken.append(str(name))).folder(
        stack.home.path / "worktrees", PurePosixPath("worktrees")
    )

    assert project.worktrees()
    assert taken == ["worktrees/project"]


@slow
async def test_a_check_books_what_the_last_one_and_its_set_up_used(project):
    allocate = f"{sys.executable} -c 'x = b\"x\" * {200 * MIB}'"
    project.configure(set_up=f"test -e done.cache || {allocate}; touch done.cache")

    first = await project.check_of(await project.land("touch a"))
    second = await project.check_of(await project.land("touch c"))

    assert first.peak_memory_bytes >= 200 * MIB > second.peak_memory_bytes
    booked = re.search(r"(\d+) MiB booked \((.*)\)", second.placement_note)
    assert int(booked[1]) >= 200 and booked[2] == Basis.LEARNED
