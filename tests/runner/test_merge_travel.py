"""The merge queue with more than one machine: work and checks elsewhere, also in pods."""

import pytest

from shiftboss.scheduler.v1 import machines_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest
from shiftboss_scheduler.kubernetes import checks
from tests.runner.merge_checks import CheckedProject
from tests.runner.pods import POOL, Pods
from tests.runner.repo_ops import Reviewer
from tests.runner.scripts import begin, said
from tests.support.checks import eventually
from tests.support.repositories import branches, commit, files_at, git
from tests.support.searching import files_with
from tests.support.stack import MACHINE

pytestmark = pytest.mark.slow


@pytest.fixture
def project(stack, reviewer, tmp_path):
    return CheckedProject(stack, reviewer, tmp_path / "journal")


@pytest.fixture
async def mini(join, project):
    return await join("mini")


@pytest.fixture
async def pods(unstarted, host, tmp_path, monkeypatch):
    pods = Pods(unstarted, host, tmp_path)
    monkeypatch.setattr(checks, "checked_cluster", pods.checked_cluster)
    await pods.open()
    yield pods

    await pods.close()


@pytest.fixture
def drain(host):
    async def drain(name):
        machines = MachineServiceStub(host.link("scheduler").channel)
        await machines.DrainMachine(machines_pb2.DrainMachineRequest(name=name))

    return drain


def depot_of(stack):
    [depot] = stack.home.path.glob("depots/*.git")
    return depot


def check_refs(stack):
    return git(depot_of(stack), "for-each-ref", "refs/tasks/*/check")


async def test_work_from_two_machines_is_checked_at_home(stack, reviewer, project, mini):
    project.configure("cat a b")
    first = await reviewer.done("echo A >a", pinned_machine="mini")
    second = await reviewer.done("echo B >b", pinned_machine=MACHINE)

    await project.queue(first, second)

    check = await project.check_of(await project.landed(second))
    assert (check.machine, await stack.output(check)) == (MACHINE, "A\nB\n")
    assert "the project's own machine" in check.placement_note
    assert {"a", "b"} <= files_at(project.repo, "main")
    assert check_refs(stack) == ""


async def test_checks_run_elsewhere_while_home_is_drained(stack, reviewer, project, mini, drain):
    project.configure("cat a b 2>&-; touch litter")
    commit(project.repo, {"a": "A\n"})
    await drain(MACHINE)
    await project.land("touch first")

    check = await project.check_of(await project.land("echo B >b"))

    assert (check.machine, await stack.output(check)) == ("mini", "A\nB\n")
    assert project.steps() == ["set_up", "check", "teardown", "set_up", "check"]
    assert (len(project.worktrees(mini.home)), project.worktrees()) == (1, [])
    assert "litter" not in files_at(project.repo, "main")
    await eventually(lambda: branches(project.repo) == branches(mini.mirror) == {"main"})
    assert check_refs(stack)
    await stack.restart("scheduler")
    await reviewer.done("touch c")  # A server's first upload makes it sweep its depots.
    await eventually(lambda: not check_refs(stack))


async def test_a_deleted_tasks_work_leaves_the_machine_that_checked_it(
    stack, reviewer, project, join, drain
):
    project.configure("cat leak >>seen.cache; test ! -e leak")
    task = await reviewer.done("echo hunter2 | tr a-z A-Z >leak")
    blob = git(project.repo, "rev-parse", f"{task.branch}:leak")
    mini = await join("mini")
    await drain(MACHINE)
    await project.queue(task)
    await project.outcome(task)

    def holders():
        places = (depot_of(stack), mini.mirror)
        return [place for place in places if git(place, "cat-file", "-t", blob, check=False)]

    assert len(holders()) == 2

    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=task.id))

    await eventually(lambda: not holders())
    assert files_with(mini.home.path / "worktrees", "HUNTER2") == []


async def test_a_conflict_is_resolved_on_another_machine(stack, project, mini):
    project.configure("cat README")
    script = "edit README ours\\n\nlater edit README ours and theirs\\n"
    task = await stack.run(script, "scripted", pinned_machine="mini")
    commit(project.repo, {"README": "theirs\n", "new": ""})

    await project.queue(task, send_back=True)

    task = await project.landed(task)
    assert (task.machine, task.merge.send_back_count) == ("mini", 1)
    assert (project.repo / "README").read_text() == "ours and theirs\n"
    assert "new" in files_at(project.repo, "main")


async def test_work_from_a_pod_is_checked_in_a_pod(unstarted, pods, host, tmp_path, drain):
    stack = unstarted
    project = CheckedProject(stack, Reviewer(stack, host), tmp_path / "journal")
    project.configure("cat a b")
    await drain(MACHINE)
    task = await stack.submit("echo A >a", checkout=work_pb2.CHECKOUT_WORKTREE)
    await pods.exit_of(await pods.start())
    assert (await stack.ended(task)).state == task_pb2.TASK_STATE_SUCCEEDED
    commit(project.repo, {"b": "B\n"})

    await project.queue(task)
    status, _ = await pods.exit_of(await pods.start())

    check = await project.check_of(await project.landed(task))
    assert (status, check.machine, await stack.output(check)) == (0, POOL, "A\nB\n")
    assert project.steps() == ["set_up", "check", "teardown"]
    assert (project.repo / "a").read_text() == "A\n"


async def test_work_from_a_pod_is_checked_at_home(unstarted, pods, host, tmp_path):
    stack = unstarted
    project = CheckedProject(stack, reviewer := Reviewer(stack, host), tmp_path / "journal")
    project.configure("cat a b")
    fields = {"checkout": work_pb2.CHECKOUT_WORKTREE, "pinned_machine": POOL}
    first = await stack.submit("echo A >a", **fields)
    await pods.exit_of(await pods.start())
    second = await reviewer.done("echo B >b", pinned_machine=MACHINE)

    await project.queue(await stack.ended(first), second)

    check = await project.check_of(await project.landed(first))
    assert (check.machine, await stack.output(check)) == (MACHINE, "A\nB\n")


async def test_a_conflict_that_was_settled_elsewhere_without_a_commit_is_gone_at_home(
    stack, reviewer, project, mini
):
    commit(project.repo, {"data": "\0old"})
    sides = (
        "printf '\\0a' >data; git commit -qam A; git switch -qc other HEAD^; printf '\\0b' >data;"
        " git commit -qam B; git switch -q -; git merge other"
    )
    task = await begin(stack, f"run {sides}", "say Merged.", "hang", pinned_machine="mini")
    await said(stack, task, "Merged.")
    await stack.cancel(task)
    task = await stack.ended(task)
    await reviewer.diff(task)
    assert task.changes.unresolved_paths == ["data"]
    await stack.send(task, "say I keep it.")
    settled = await stack.ended(task)
    assert settled.changes.head_commit == task.changes.head_commit

    await project.queue(task)

    await project.landed(task)


async def test_a_check_elsewhere_is_set_up_as_the_base_says(stack, reviewer, project, mini, drain):
    settings = 'set_up = "echo made >ready.cache"\ncheck = "cat ready.cache"'
    git(project.repo, "switch", "-qc", "old")
    commit(project.repo, {".gitignore": "*.cache\n", ".shiftboss.toml": ""})
    git(project.repo, "switch", "-qC", "main")
    commit(project.repo, {".shiftboss.toml": settings})
    git(project.repo, "switch", "-q", "old")
    await drain(MACHINE)

    check = await project.check_of(await project.land("touch a", base="main"))

    assert check.machine == "mini" and "made" in await stack.output(check)
