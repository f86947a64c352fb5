"""However a run ends, its uncommitted files are committed to its branch."""

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from tests.runner.processes import until
from tests.runner.scripts import begin
from tests.support.repositories import files_at, git

WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}


@pytest.mark.parametrize("event", ["cancel", "pause", "runner dies"])
async def test_an_agent_that_is_broken_off_loses_nothing(stack, event):
    repo = stack.make_repository()
    task = await begin(stack, "edit left 1", f"run echo > {repo}/there", "wait never")
    await stack.written("there")
    assert (await stack.running(task)).branch

    if event == "cancel":
        task = await stack.cancel(task)
    elif event == "pause":
        await stack.pause(task, now=True)
        task = await stack.paused(task)
    else:
        await stack.restart("runner")
        task = await stack.ended(task)

    assert files_at(repo, task.branch) == {"README", "left"}
    assert task.changes.review_state == work_pb2.REVIEW_STATE_UNREVIEWED


async def test_an_adopted_command_runs_once_keeps_its_ports_and_is_saved(stack):
    repo = stack.make_repository()
    command = f"echo once >> log; echo $SHIFTBOSS_PORT > {repo}/port; {until(repo / 'go')}; exit 3"
    task = await stack.submit(command, **WORKTREE)
    port = int(await stack.written("port"))

    await stack.restart("runner")
    ranges = stack.runner._context.port_ranges
    assert port not in set(iter(ranges.take, 0))
    (repo / "go").touch()
    task = await stack.ended(task)

    assert (task.exit_code, git(repo, "show", f"{task.branch}:log")) == (3, "once")


async def test_work_that_cannot_be_committed_stays_and_fails_the_task(stack):
    repo = stack.make_repository({".gitattributes": "*.big filter=broken\n"})
    git(repo, "config", "filter.broken.required", "true")

    task = await stack.run("echo 1 > a.big", **WORKTREE)

    assert task.state == task_pb2.TASK_STATE_FAILED
    assert f"could not be committed, and stays in {task.worktree}" in task.end_reason
    assert await stack.texts(task, "note") == [task.end_reason]


async def test_nothing_is_committed_for_a_task_in_place(stack):
    repo = stack.make_repository()

    await stack.ended(await begin(stack, "edit left 1", checkout=work_pb2.CHECKOUT_IN_PLACE))

    assert git(repo, "status", "--porcelain") == "?? left"
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
