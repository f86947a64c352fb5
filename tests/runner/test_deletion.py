"""Deleting a task removes all of its data from every home, and none of the user's files."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from shiftboss.chat.v1.chat_pb2 import GetConversationRequest
from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss.scheduler.v1.orchestrator_pb2 import StartOrchestratorRequest
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest, GetTaskDeletionRequest
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_common.db.schema import COPIES, copy_database
from shiftboss_common.db.storage import open_database
from shiftboss_runner.output.spool import live_tasks
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store import events
from tests.support.checks import eventually, refused
from tests.support.repositories import branches, commit, git
from tests.support.searching import files_with

SECRET = "hunter2swordfish"
LEAK = f"echo {SECRET}; echo {SECRET} >leak"
WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}


@pytest.fixture
def repo(stack):
    repo = stack.make_repository()
    git(repo, "config", "core.logAllRefUpdates", "always")
    return repo


async def delete(stack, task):
    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=task.id))
    return await left_of(stack, task)


async def left_of(stack, task):
    return await stack.scheduler.GetTaskDeletion(GetTaskDeletionRequest(id=task.id))


async def erased(stack, task, *other_homes):
    """Wait until the deletion is complete, and no file of any home has the secret."""

    async def is_erased():
        if (await left_of(stack, task)).pending:
            return False
        homes = (stack.home, *other_homes)
        return not any([await asyncio.to_thread(files_with, home.path, SECRET) for home in homes])

    await eventually(is_erased)


def names_with_secret(stack):
    return {Path(file).stem for file in files_with(stack.home.path, SECRET)}


async def test_nothing_of_a_deleted_task_is_in_the_home_or_among_the_refs(stack, reviewer, repo):
    other = await reviewer.done("echo fine; touch fine")
    script = f"say {SECRET}\nedit leak {SECRET}\nthink {SECRET} {'x' * 5000}"
    task = await stack.run(script, "scripted", env={"NOTE": SECRET})
    await stack.send(task, f"say again {SECRET}")
    task = await stack.ended(task)
    assert SECRET in task.branch
    assert {"scheduler", "chat", "leak"} <= names_with_secret(stack)

    left = await delete(stack, task)

    assert not (left.pending or left.kept)
    await erased(stack, task)
    assert files_with(repo, SECRET) == []
    assert not [path for path in repo.glob(f".git/**/shiftboss/{task.id}-*/**/*") if path.is_file()]
    assert branches(repo) == {"main", other.branch}
    assert task.worktree not in git(repo, "worktree", "list")
    with refused("NOT_FOUND"):
        await stack.chat.GetConversation(GetConversationRequest(id=task.conversation_id))
    assert await stack.output(other) == "fine\n"
    await reviewer.merge(other)


async def test_a_running_task_is_stopped_and_its_spool_goes_while_chat_is_down(stack):
    task = await stack.submit(f"echo {SECRET}; echo yes >begun; sleep 600")
    await stack.written("begun")
    await eventually(lambda: stack.output(task))
    await stack.stop("chat")

    assert not (await delete(stack, task)).pending

    assert (stack.spools, live_tasks(stack.home)) == ([], [])
    assert (stack.directory / "begun").exists()
    assert names_with_secret(stack) == {"chat"}
    await stack.start("chat")
    await erased(stack, task)


async def test_a_runner_that_was_down_cleans_up_after_a_restart_of_the_scheduler(stack, repo):
    task = await stack.submit(f"{LEAK}; echo yes >{repo}/begun; sleep 600", **WORKTREE)
    await stack.written("begun")
    await stack.stop("runner")
    await stack.restart("scheduler")

    [pending] = (await delete(stack, task)).pending

    assert "Machine laptop" in pending and "once its runner connects" in pending
    await stack.restart("scheduler")
    await stack.start("runner")
    await erased(stack, task)
    assert (live_tasks(stack.home), branches(repo)) == ([], {"main"})


async def test_chat_finds_deletions_whose_events_are_no_longer_kept(stack):
    first, kept, last = [await stack.run(f"echo {word}") for word in (SECRET, "fine", SECRET)]
    await stack.stop("chat")
    await delete(stack, first)
    await delete(stack, last)
    await stack.stop("scheduler")
    async with open_database(stack.home.database("scheduler"), MIGRATIONS) as database:
        await database.write(lambda db: events.prune(db, 1))

    await stack.start("scheduler", "chat")

    await erased(stack, last)
    assert await stack.output(kept) == "fine\n"


async def test_what_was_merged_stays(stack, reviewer, repo):
    task = await reviewer.merge(await reviewer.done("touch a"))
    merged = git(repo, "rev-parse", "main")

    await delete(stack, task)

    assert git(repo, "show-ref") == f"{merged} refs/heads/main"
    assert (repo / "a").exists()


async def test_a_name_that_another_homes_task_has_taken_since_stays(stack, reviewer, repo):
    task = await reviewer.torn_down(await reviewer.merge(await reviewer.done("touch a")))
    theirs = commit(repo, {"b": ""})
    git(repo, "branch", task.branch)
    git(repo, "update-ref", f"refs/shiftboss/{task.id}-ff/made/{task.branch}", theirs)

    await delete(stack, task)

    assert branches(repo) == {"main", task.branch}


async def test_a_branch_that_the_user_named_or_has_checked_out_stays(stack, reviewer, repo):
    git(repo, "branch", "mine")
    named, ours = await reviewer.done("touch a", branch="mine"), await reviewer.done("touch b")
    await reviewer.archive(ours)
    git(repo, "switch", "-q", ours.branch)

    assert not (await delete(stack, named)).kept
    left = await delete(stack, ours)

    assert not left.pending and f"checked out in {repo}" in left.kept[0]
    assert branches(repo) == {"main", "mine", ours.branch}
    assert git(repo, "rev-parse", "mine") == named.changes.head_commit
    assert git(repo, "status", "--porcelain") == git(repo, "for-each-ref", "refs/shiftboss") == ""


async def test_the_teardown_runs_and_its_failure_keeps_no_file(stack, reviewer, repo):
    commit(repo, {".shiftboss.toml": f'teardown = "touch {repo}/torn; false"'})
    task = await reviewer.done(LEAK)

    left = await delete(stack, task)

    assert "teardown command" in left.kept[0]
    assert (repo / "torn").exists() and not Path(task.worktree).exists()


async def test_the_depot_and_a_machine_that_was_away_lose_the_commits(stack, reviewer, repo, join):
    mini = await join("mini")
    task = await reviewer.done(LEAK, pinned_machine="mini")
    await eventually(lambda: task.branch in branches(repo))
    other = await reviewer.done("touch fine", pinned_machine="mini")
    assert any(file.endswith(".git") for file in files_with(stack.home.path, SECRET))
    await mini.crash()
    await stack.restart("scheduler")

    [pending] = (await delete(stack, task)).pending

    assert "Machine mini" in pending
    await mini.start()
    await erased(stack, task, mini.home)
    assert branches(repo) == branches(mini.mirror) == {"main", other.branch}
    git(mini.mirror, "fsck", "--strict")
    await reviewer.merge(other)
    assert (await reviewer.done("touch more", pinned_machine="mini")).changes.file_count == 1


@pytest.mark.slow
async def test_a_mirror_is_not_pruned_under_a_running_task(stack, reviewer, repo, join):
    await join("mini")
    task = await reviewer.done(LEAK, pinned_machine="mini")
    busy = await stack.running(await stack.submit("sleep 600", pinned_machine="mini", **WORKTREE))

    [pending] = (await delete(stack, task)).pending

    assert "only while no task of its project runs there" in pending
    assert not Path(task.worktree).exists()
    assert (await stack.get(busy)).state == task_pb2.TASK_STATE_RUNNING


async def test_copies_from_before_an_upgrade_go_if_they_hold_the_task(stack):
    def copy_databases(revision):
        for name in ("scheduler", "chat"):
            with contextlib.closing(sqlite3.connect(stack.home.database(name))) as source:
                copy_database(source, stack.home.folder(COPIES) / f"{name}.{revision}.db")

    copy_databases("older")
    task = await stack.run(f"echo {SECRET}")
    copy_databases("newer")

    await delete(stack, task)

    await erased(stack, task)
    left = {path.name for path in stack.home.folder(COPIES).iterdir()}
    assert left == {"scheduler.older.db", "chat.older.db"}


async def test_an_orchestrator_keeps_all_that_it_was_told_but_for_the_task(stack, host):
    task, other = await stack.run(f"echo {SECRET}; false"), await stack.run("echo fine; false")
    settings = {"agent": "scripted", "directory": str(stack.directory)}
    request = StartOrchestratorRequest(id="default", orchestrator=settings)
    started = await WorkspaceServiceStub(host.link("scheduler").channel).StartOrchestrator(request)
    orchestrator = await stack.ended(task_pb2.Task(id=started.task))
    assert SECRET in "".join(await stack.texts(orchestrator, "user"))

    await delete(stack, task)

    await erased(stack, task)
    told = "".join(await stack.texts(orchestrator, "user"))
    assert f"- Task {task.id} was deleted.\n" in told + "\n" and other.title in told


@pytest.mark.parametrize("restart", [False, True])
async def test_the_teardown_runs_with_the_tasks_own_variables_or_not_at_all(
    stack, reviewer, repo, tmp_path, restart
):
    dropped = tmp_path / "dropped"
    commit(repo, {".shiftboss.toml": f"teardown = 'echo $DATABASE >{dropped}'"})
    task = await reviewer.done("touch a", env={"DATABASE": "scratch"})
    if restart:
        await stack.stop("runner")

    await delete(stack, task)
    if restart:
        await stack.restart("scheduler")
        await stack.start("runner")

    await erased(stack, task)
    if restart:
        assert "teardown was not run" in (await left_of(stack, task)).kept[0]
        assert not dropped.exists()
    else:
        assert dropped.read_text() == "scratch\n"


async def test_work_that_a_chain_would_still_merge_cannot_be_deleted(stack, reviewer, repo):
    first = await reviewer.done(LEAK)
    unchanged = await reviewer.done("true", after=[first.id])
    last = await reviewer.done("touch c", after=[unchanged.id])

    with refused("FAILED_PRECONDITION", f"needed by task {last.id}"):
        await delete(stack, first)
