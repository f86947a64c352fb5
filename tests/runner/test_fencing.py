"""Moves, disconnects and lost machines: no work is lost, and only one run of a task counts."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2, work_pb2
from shiftboss_runner.output.spool import SPOOLS
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.settings import SchedulerSettings
from tests.runner.elsewhere import Elsewhere
from tests.runner.repo_ops import Reviewer
from tests.runner.scripts import begin, said, system_messages
from tests.support.checks import eventually
from tests.support.repositories import branches, files_at, git, make_repository

slow = pytest.mark.slow
ON_MINI = {"pinned_machine": "mini"}


@pytest.fixture
def repo(stack):
    return stack.make_repository()


@pytest.fixture
async def mini(join, repo):
    return await join("mini")


async def move(stack, task, machine):
    await stack.scheduler.MoveTask(scheduler_pb2.MoveTaskRequest(id=task.id, machine=machine))


async def returned(stack, task, name):
    """Wait until the depot has a file on the task's branch."""

    def probe():
        listing = ("ls-tree", "--name-only", f"refs/tasks/{task.id}/tip")
        depots = stack.home.path.glob("depots/*.git")
        return any(name in git(depot, *listing, check=False).split() for depot in depots)

    await eventually(probe)


async def away(reviewer, task):
    await reviewer.once(task, lambda now: now.wait_code)


async def notes(stack):
    request = scheduler_pb2.WatchTasksRequest(after_revision=0)
    call = stack.scheduler.WatchTasks(request)
    batch = await call.read()
    call.cancel()
    return "\n".join(event.note for event in batch.events)


async def test_a_moved_agent_has_its_uncommitted_work_and_its_last_words(stack, repo, mini):
    lines = ("unless a edit a 1", "say Begun.", "unless b wait never")
    task = await begin(stack, *lines, pinned_machine="laptop")
    await said(stack, task, "Begun.")
    (Path((await stack.get(task)).worktree) / "b").write_text("by hand")

    await move(stack, task, "mini")
    task = await stack.ended(task)

    assert (task.state, task.machine) == (task_pb2.TASK_STATE_SUCCEEDED, "mini")
    assert {path.name for path in Path(task.worktree).glob("?")} == {"a", "b"}
    [note] = await stack.texts(task, "note")
    assert "earlier conversation on laptop, so it starts afresh" in note
    [told] = await system_messages(stack, task)
    assert "Begun." in told
    assert "moved to another machine" in told


@slow
async def test_work_in_a_submodule_moves_with_its_task_and_comes_home(stack, reviewer, repo, join):
    library = make_repository(repo.parent / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add lib")
    stack.environment["GIT_ALLOW_PROTOCOL"] = "file"
    await join("mini")
    await join("attic")
    lines = ("unless lib/own say Begun.", "unless lib/own wait never", "run cat lib/own >seen")
    task = await begin(stack, *lines, **ON_MINI)
    await said(stack, task, "Begun.")
    (Path((await stack.get(task)).worktree) / "lib/own").write_text("new")

    await move(stack, task, "attic")
    task = await stack.ended(task)
    await reviewer.merge(task)

    assert (task.machine, (repo / "seen").read_text()) == ("attic", "new")
    assert "own" in files_at(repo / "lib", git(repo, "rev-parse", "main:lib"))
    assert "kept in your checkout of it" in "".join(await stack.texts(task, "note"))


@slow
async def test_work_in_a_submodule_reaches_the_tasks_after_it_anywhere(stack, reviewer, repo, join):
    library = make_repository(repo.parent / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add lib")
    stack.environment["GIT_ALLOW_PROTOCOL"] = "file"
    for name in ("mini", "attic", "shed"):
        await join(name)
    task = await reviewer.done("echo new >lib/own", **ON_MINI)

    for name in ("attic", "shed"):
        task = await reviewer.done(f"cat lib/own >{name}", after=[task.id], pinned_machine=name)

    await reviewer.merge(task)
    assert [(repo / name).read_text() for name in ("attic", "shed", "lib/own")] == ["new\n"] * 3


@pytest.mark.parametrize("heir", ["laptop", pytest.param("attic", marks=slow)])
async def test_a_replaced_run_is_ended_and_its_work_is_set_aside(
    stack, reviewer, repo, mini, join, tmp_path, heir
):
    await join("attic")
    cut, replaced = tmp_path / "cut", tmp_path / "replaced"
    lines = (
        f"unless {replaced} run touch early; git add early; git commit -m Early",
        f"unless {replaced} wait {cut}",
        f"unless {replaced} run touch late; git add late; git commit -m Late; touch unsaved",
        f"unless {replaced} wait never",
        "edit heir 1",
    )
    task = await begin(stack, *lines, **ON_MINI)
    await returned(stack, task, "early")
    worktree = Path((await stack.running(task)).worktree)
    mini.wire.cut()
    cut.touch()
    await eventually((worktree / "unsaved").exists)
    await away(reviewer, task)
    replaced.touch()
    await move(stack, task, heir)
    task = await stack.ended(task)

    mini.wire.mend()

    side = f"{task.branch}-from-mini"
    await eventually(lambda: side in branches(repo))
    assert files_at(repo, side) == {"README", "early", "late", "unsaved"}
    assert files_at(repo, task.branch) == {"README", "early", "heir"}
    assert "no longer counts" in await notes(stack)
    await eventually(lambda: not worktree.exists())
    assert (await stack.get(task)).changes == task.changes
    assert branches(repo) == {"main", task.branch, side}


@slow
async def test_a_home_that_returns_with_a_replaced_run_takes_the_heirs_work(
    stack, reviewer, repo, mini, tmp_path
):
    replaced = tmp_path / "replaced"
    lines = (
        f"unless {replaced} run touch early; git add early; git commit -m Early; touch unsaved",
        f"unless {replaced} wait never",
        "edit heir 1",
    )
    task = await begin(stack, *lines, pinned_machine="laptop")
    await returned(stack, task, "early")
    worktree = Path((await stack.running(task)).worktree)
    await eventually((worktree / "unsaved").exists)
    await reviewer.once(task, lambda now: not now.unsent_machine)
    await stack.stop("runner")
    await away(reviewer, task)
    replaced.touch()
    await move(stack, task, "mini")
    task = await stack.ended(task)

    await stack.start("runner")
    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "early", "heir"}
    await eventually(lambda: f"{task.branch}-from-laptop" in branches(repo))
    assert files_at(repo, f"{task.branch}-from-laptop") == {"README", "early", "unsaved"}


@slow
async def test_a_new_run_waits_for_the_one_that_it_replaces_on_its_machine(
    unstarted, host, tmp_path
):
    stack = unstarted
    stack.policy = Policy(SchedulerSettings(lost_after="1s", retry_backoff="0s"), gated=False)
    await stack.start()
    repo, mini = stack.make_repository(), Elsewhere(stack, host, "mini", tmp_path / "mini")
    await mini.start()
    await mini.connected()
    log = tmp_path / "log"
    command = (
        f"if [ -e {log} ]; then echo second >>{log}; touch second; exit; fi;"
        f" trap 'sleep 1; touch last; echo ended >>{log}; exit' TERM; echo first >>{log};"
        " while :; do sleep 0.1; done"
    )
    try:
        fields = {"checkout": work_pb2.CHECKOUT_WORKTREE, "max_retries": 1, **ON_MINI}
        task = await stack.submit(command, **fields)
        await eventually(log.exists)
        await stack.running(task)
        mini.wire.cut()
        await Reviewer(stack, host).once(task, lambda now: now.state == task_pb2.TASK_STATE_QUEUED)
        mini.wire.mend()
        task = await stack.ended(task)

        assert log.read_text().split() == ["first", "ended", "second"]
        await eventually(lambda: {task.branch, f"{task.branch}-from-mini"} <= branches(repo))
        assert files_at(repo, f"{task.branch}-from-mini") == {"README", "last"}
        await eventually(lambda: files_at(repo, task.branch) == {"README", "second"})
    finally:
        await mini.close()


async def test_an_end_waits_for_the_line_even_across_a_restart(stack, repo, mini, tmp_path):
    go = tmp_path / "go"
    command = f"until [ -e {go} ]; do sleep 0.05; done; touch a"
    task = await stack.submit(command, checkout=work_pb2.CHECKOUT_WORKTREE, **ON_MINI)
    await stack.running(task)
    mini.wire.cut()
    go.touch()
    await eventually(lambda: list(mini.home.path.glob(f"{SPOOLS}/*/report")))
    await mini.crash()
    await mini.start()

    mini.wire.mend()
    task = await stack.ended(task)

    assert (task.state, task.run_count) == (task_pb2.TASK_STATE_SUCCEEDED, 1)
    assert not task.unsent_machine
    await eventually(lambda: task.branch in branches(repo) and "a" in files_at(repo, task.branch))


@slow
async def test_a_bundle_that_is_cut_short_is_sent_again(stack, reviewer, repo, mini):
    mini.wire.cut_after_bytes = 1 << 20

    task = await reviewer.done("head -c 3000000 /dev/urandom >big", **ON_MINI)

    assert (mini.wire.cut_after_bytes, task.unsent_machine) == (None, "")
    await reviewer.merge(task)
    assert (repo / "big").stat().st_size == 3_000_000


@slow
async def test_work_that_the_server_cannot_take_stays_and_says_so(
    stack, reviewer, repo, mini, tmp_path
):
    go = tmp_path / "go"
    command = f"until [ -e {go} ]; do sleep 0.05; done; touch a"
    task = await stack.submit(command, checkout=work_pb2.CHECKOUT_WORKTREE, **ON_MINI)
    await stack.running(task)
    [depot] = stack.home.path.glob("depots/*.git")
    (depot / f"refs/tasks/{task.id}/tip.lock").touch()  # A stale lock from a killed server.
    go.touch()

    task = await stack.ended(task)

    assert (task.state, task.unsent_machine) == (task_pb2.TASK_STATE_SUCCEEDED, "mini")
    assert "stays on mini" in (await stack.texts(task, "note"))[0]
    assert "b/a" in (await reviewer.diff(task)).patch
    await stack.restart("scheduler")
    await mini.connected()
    await reviewer.archive(task)
    await eventually(lambda: task.branch in branches(repo) and "a" in files_at(repo, task.branch))


@slow
@pytest.mark.parametrize("how", ["detached", "running"])
async def test_unmerged_work_that_was_queued_in_a_mirror_comes_home(
    stack, reviewer, repo, mini, how
):
    parent = await reviewer.done("touch parent", **ON_MINI)
    fields = {"directory": parent.worktree, "parent_task": parent.id, "origin_machine": "mini"}
    if how == "detached":
        child = await reviewer.done("touch child", detached=True, **fields)
    else:
        lines = ("edit child 1", "say Begun.", "wait never")
        await said(stack, child := await begin(stack, *lines, **fields), "Begun.")

    await reviewer.torn_down(await reviewer.merge(parent))

    side = f"{parent.branch}-task-{child.id}"
    await eventually(lambda: side in branches(repo))
    assert files_at(repo, side) - files_at(repo, "main") == {"child"}
    assert f'"-task-{child.id}"' in await notes(stack)
