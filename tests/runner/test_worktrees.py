"""Where a run in a worktree starts from, and what it finds there."""

import asyncio
import shutil
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss_runner.repos.history.branches import free_name, slug
from tests.runner.processes import alive, until
from tests.runner.scripts import begin
from tests.support import repositories
from tests.support.checks import eventually
from tests.support.repositories import branches, commit, files_at, git, write

WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Réparer l'œuvre, à Straße", "reparer-loeuvre-a-strasse"),
        ("--force ../x.lock @{1}", "force-x-lock-1"),
        ("日本語", ""),
        ("word " * 20, "-".join(["word"] * 8)),
        ("x" * 50, "x" * 40),
    ],
)
def test_a_title_becomes_part_of_a_branch_name(title, expected):
    assert slug(title) == expected


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        (["main", "s/1-b"], "s/1-a"),
        (["s/1-a", "S/1-A-2"], "s/1-a-3"),
        (["s/1-a/x"], "s/1-a-2"),
        (["s", "s-1-a"], "s-1-a-2"),
    ],
)
def test_a_branch_name_steps_round_those_that_are_taken(taken, expected):
    assert free_name("s/1-a", taken) == expected


async def test_an_agent_works_on_its_own_branch_in_the_like_of_its_directory(stack):
    repo = stack.make_repository({"mes données/a": "a\n"}, identity=False)
    git(repo, "branch", "shiftboss/1-add-b")
    for hook in ("post-checkout", "pre-commit", "reference-transaction"):
        repositories.add_hook(repo, hook, "exit 1")
    git(repo, "config", "commit.gpgSign", "true")
    fields = {"title": "Add b", "directory": str(repo / "mes données")}

    task = await stack.ended(await begin(stack, "edit b 1\\n2\\n", **fields))

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED
    assert (task.branch, task.base) == ("shiftboss/1-add-b-2", "main")
    assert task.worktree == str(stack.home.path / "worktrees/project/1")
    assert files_at(repo, task.branch) == {"mes données/a", "mes données/b"}
    assert git(repo, "log", "-1", "--format=%an: %s", task.branch) == "Shiftboss: Add b"
    assert (task.changes.file_count, task.changes.added_lines) == (1, 2)
    assert git(repo, "status", "--porcelain") == git(task.worktree, "status", "--porcelain") == ""


@pytest.mark.slow
async def test_twenty_start_at_once_and_each_has_its_own_work_and_ports(stack):
    repo = stack.make_repository()
    command = "echo $SHIFTBOSS_PORT $SHIFTBOSS_PORT_COUNT > $SHIFTBOSS_TASK_ID"

    tasks = await asyncio.gather(
        *(stack.run(command, skip_queue=True, **WORKTREE) for _ in range(20))
    )

    ports = set()
    for task in tasks:
        assert files_at(repo, task.branch) == {"README", task.id}, task.end_reason
        first, count = map(int, git(repo, "show", f"{task.branch}:{task.id}").split())
        ports |= set(range(first, first + count))
    assert len(ports) == 200


async def test_a_task_starts_from_its_predecessors_merged_or_waits_on_their_conflict(stack):
    repo = stack.make_repository()
    commands = ("echo 1 > a", "echo 2 > b", "echo 3 > a")
    a, b, rival = [await stack.run(command, **WORKTREE) for command in commands]

    both = await stack.run("cat a b > c", after=[a.id, b.id], **WORKTREE)
    torn = await stack.submit("true", after=[a.id, rival.id], **WORKTREE)

    assert git(repo, "show", f"{both.branch}:c") == "1\n2"
    assert both.changes.file_count == 1

    async def conflict():
        return (await stack.get(torn)).start_conflict

    assert "task 3 conflicts with that of task 1 in a;" in await eventually(conflict)
    assert branches(repo) == {"main", a.branch, b.branch, rival.branch, both.branch}


async def test_a_named_branch_is_gone_on_with(stack):
    repo = stack.make_repository()
    git(repo, "switch", "-qc", "feature")
    commit(repo, {"old": "1"})
    fields = {"branch": "feature", "base": "main"}
    git(repo, "switch", "-q", "main")

    first = await stack.run("touch new", **fields, **WORKTREE)

    assert files_at(repo, "feature") == {"README", "old", "new"}
    assert first.changes.file_count == 2


async def test_a_worktree_that_was_deleted_is_made_again_and_no_other_is_pruned(stack, tmp_path):
    repo = stack.make_repository()
    git(repo, "worktree", "add", "-q", str(tmp_path / "unplugged"))
    shutil.rmtree(tmp_path / "unplugged")
    task = await stack.ended(await begin(stack, "edit a 1"))
    shutil.rmtree(task.worktree)

    await stack.send(task, "run cat a > b")
    again = await stack.ended(task)

    assert again.worktree == task.worktree
    assert git(repo, "show", f"{task.branch}:b") == "1"
    assert "unplugged" in git(repo, "worktree", "list")


async def test_a_folder_that_is_in_the_way_is_moved_and_not_deleted(stack):
    stack.make_repository()
    write(stack.home.path / "worktrees/project/1", {"precious": "x"})

    task = await stack.run("true", **WORKTREE)

    assert Path(f"{task.worktree}.kept-1/precious").exists()
    assert "was moved to" in (await stack.texts(task, "note"))[0]


async def test_local_files_are_copied_in_and_never_committed(stack, tmp_path):
    settings = 'copy = [".env", "conf/*", "out/*"]'
    repo = stack.make_repository({".shiftboss.toml": settings, ".gitignore": ".env\n"})
    write(repo, {".env": "1", "conf/x": "2", ".claude/settings.local.json": "3", "other": "4"})
    write(tmp_path, {"outside/secret": "5"})
    (repo / "out").symlink_to(tmp_path / "outside")
    command = "cat .env conf/x .claude/* other out/* > seen; echo 6 > conf/x; git add -A"

    task = await stack.run(command, **WORKTREE)

    assert files_at(repo, task.branch) == {".shiftboss.toml", ".gitignore", "seen"}
    assert git(repo, "show", f"{task.branch}:seen") == "123"
    assert Path(f"{task.worktree}.copies/conf/x").read_text() == "6\n"


async def test_the_set_up_runs_until_it_has_passed_once(stack):
    command = "echo setting up; cat $SHIFTBOSS_PROJECT_DIRECTORY/tools"
    repo = stack.make_repository({".shiftboss.toml": f'set_up = "{command}"'})

    failed = await stack.ended(await begin(stack, "say hello"))
    assert failed.failure_code == task_pb2.FAILURE_CODE_SET_UP_FAILED
    assert "exited with 1: setting up\ncat: " in failed.end_reason

    write(repo, {"tools": ""})
    for message in ("say one", "say two"):
        await stack.send(failed, message)
        assert (await stack.ended(failed)).state == task_pb2.TASK_STATE_SUCCEEDED
    assert (await stack.output(failed)).count("setting up") == 2


@pytest.mark.parametrize("event", ["cancel", "pause", "runner dies"])
async def test_a_slow_set_up_delays_nothing_and_ends_with_its_run(stack, event):
    repo = stack.directory
    slow = f"sleep 600 & echo $! > {repo}/pid; {until(repo / 'go')}"
    stack.make_repository({".shiftboss.toml": f'set_up = "[ -z $SLOW ] || {{ {slow}; }}"'})
    task = await stack.submit("echo once >> log", env={"SLOW": "1"}, **WORKTREE)
    pid = await stack.written("pid")
    assert (await stack.run("true", **WORKTREE)).state == task_pb2.TASK_STATE_SUCCEEDED

    if event == "cancel":
        assert (await stack.cancel(task)).worktree
        assert not alive(pid)
        return
    if event == "pause":
        await stack.pause(task)
        await stack.paused(task)
        await stack.resume(task)
    else:
        await stack.restart("runner")
    await eventually(lambda: not alive(pid))
    (repo / "go").touch()

    assert git(repo, "show", f"{(await stack.ended(task)).branch}:log") == "once"
