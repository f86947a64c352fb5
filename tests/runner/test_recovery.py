"""Recovery when any component stops in the middle of a run."""

import os
import shutil
import signal

import psutil
import pytest

from shiftboss.scheduler.v1.task_pb2 import (
    FAILURE_CODE_INTERRUPTED,
    TASK_STATE_CANCELLED,
    TASK_STATE_FAILED,
    TASK_STATE_SUCCEEDED,
)
from shiftboss_common.processes import signals
from shiftboss_runner import runner
from shiftboss_runner.output.spool import SPOOLS, ItemLog, live_tasks
from tests.runner.processes import alive, until
from tests.support.checks import eventually

IN_TWO_HALVES = f"echo $$ >>starts; seq 30000; {until('go')}; seq 30001 60000; exit 7"
BOTH_HALVES = "".join(f"{number}\n" for number in range(1, 60_001))


async def halfway(stack):
    task = await stack.submit(IN_TWO_HALVES)

    async def stored():
        return (await stack.output(task)).endswith("\n30000\n")

    await eventually(stored)
    return task


async def finish_unwatched(stack):
    (stack.directory / "go").touch()
    await eventually(lambda: not live_tasks(stack.home))


async def assert_ran_once_and_whole(stack, task):
    assert (await stack.ended(task)).exit_code == 7
    await eventually(lambda: not stack.spools)
    assert await stack.output(task) == BOTH_HALVES
    assert all(item.complete for item in await stack.items(task))
    assert len((await stack.written("starts")).split()) == 1


@pytest.mark.parametrize("part", ["runner", "scheduler", "chat"])
async def test_a_command_goes_on_through_a_restart(stack, part):
    task = await halfway(stack)

    await stack.restart(part)
    (stack.directory / "go").touch()

    await assert_ran_once_and_whole(stack, task)


@pytest.mark.parametrize("part", ["runner", "scheduler", "chat"])
async def test_a_command_may_end_while_a_part_is_down(stack, part):
    task = await halfway(stack)

    await stack.stop(part)
    await finish_unwatched(stack)
    await stack.start(part)

    await assert_ran_once_and_whole(stack, task)


async def test_items_wait_on_disk_for_chat_even_through_a_restart_of_the_runner(stack):
    await stack.stop("chat")
    task = await stack.run("say one|two\nrun echo three", "scripted")
    assert task.state == TASK_STATE_SUCCEEDED

    await stack.restart("runner")
    await stack.start("chat")

    await eventually(lambda: not stack.spools)
    said, call = await stack.items(task)
    assert (said.assistant.text, call.tool.output) == ("onetwo", "three\n")


async def test_a_cancel_reaches_the_next_runner(stack):
    task = await halfway(stack)
    await stack.restart("runner")

    assert (await stack.cancel(task)).state == TASK_STATE_CANCELLED
    assert not alive(await stack.written("starts"))


async def test_the_next_runner_ends_an_agent_completes_its_items_and_resumes_it(stack):
    task = await stack.submit(
        "run sleep 600 >/dev/null 2>&1 & echo $! >pid\nsay so|far\nhang", "scripted"
    )

    async def spoke():
        return await stack.texts(task, "assistant") == ["sofar"]

    await eventually(spoke)
    await stack.restart("runner")

    task = await stack.ended(task)
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 2)
    said, went_on = await stack.texts(task, "assistant")
    assert said == "sofar" and "go on where you were" in went_on
    assert all(item.complete for item in await stack.items(task))
    assert not alive(await stack.written("pid"))


async def test_a_runner_that_leaves_ends_agents_and_lets_commands_run(stack):
    command = await halfway(stack)
    agent = await stack.running(await stack.submit("wait never", "scripted"))

    await stack.runner.leave(end_all=False)
    await stack.stop("runner")

    assert live_tasks(stack.home) == [command.id]
    await stack.start("runner")
    agent = await stack.ended(agent)
    assert (agent.state, agent.run_count) == (TASK_STATE_SUCCEEDED, 2)
    (stack.directory / "go").touch()
    await assert_ran_once_and_whole(stack, command)


async def test_a_forced_shutdown_ends_commands_too(stack):
    task = await halfway(stack)

    await stack.runner.leave(end_all=True)

    assert "shut down on laptop" in (await stack.ended(task)).end_reason
    assert not alive(await stack.written("starts"))


@pytest.mark.parametrize(
    ("agent", "number", "reason"),
    [
        ("shell", signal.SIGKILL, "watched over the task was killed"),
        ("scripted", signal.SIGKILL, "watched over the task was killed"),
        ("shell", signal.SIGTERM, "from outside"),
    ],
)
async def test_a_task_does_not_outlive_its_keeper(stack, agent, number, reason):
    script = f"{'' if agent == 'shell' else 'run '}echo $$ >pid; sleep 600"
    task = await stack.submit(script, agent)
    pid = await stack.written("pid")

    signals.send(stack.runner.task_roots()[task.id], number)

    task = await stack.ended(task)
    assert (task.state, task.failure_code) == (TASK_STATE_FAILED, FAILURE_CODE_INTERRUPTED)
    assert reason in task.end_reason
    assert not alive(pid)


async def test_a_killed_launcher_is_replaced(stack):
    task = await halfway(stack)
    launcher = psutil.Process(stack.runner.task_roots()[task.id]).parent()
    assert launcher.ppid() == os.getpid()

    signals.send(launcher, signal.SIGKILL)
    await eventually(lambda: not alive(launcher.pid))

    assert (await stack.run("echo next")).last_message == "next"
    (stack.directory / "go").touch()
    await assert_ran_once_and_whole(stack, task)


async def test_a_reboot_is_named_and_the_output_kept(stack, monkeypatch):
    task = await halfway(stack)
    keeper = stack.runner.task_roots()[task.id]
    await stack.stop("runner")
    signals.send(keeper, signal.SIGKILL)
    monkeypatch.setattr(runner, "boot_id", lambda: "another")

    await stack.start("runner")

    task = await stack.ended(task)
    assert task.end_reason == "laptop restarted while the task ran."
    assert task.failure_code == FAILURE_CODE_INTERRUPTED
    assert task.last_message.endswith("30000")


async def test_a_deleted_spool_holds_up_no_other_run(stack):
    await stack.stop("chat")
    await stack.run("say lost", "scripted")
    shutil.rmtree(*stack.spools)
    task = await stack.run("echo kept")

    await stack.start("chat")

    await eventually(lambda: not stack.spools)
    assert await stack.output(task) == "kept\n"


async def test_litter_in_the_spool_does_not_stop_a_runner(unstarted):
    spools = unstarted.home.folder(SPOOLS)
    (spools / ".DS_Store").touch()
    (spools / "unfilled").mkdir()
    (spools / "unreadable" / "assignment").mkdir(parents=True)

    await unstarted.start()

    assert not (spools / "unfilled").exists()
    assert (await unstarted.run("true")).state == TASK_STATE_SUCCEEDED


async def test_a_spool_that_cannot_be_made_fails_only_that_task(stack):
    spools = stack.home.path / SPOOLS
    spools.rmdir()
    spools.touch()
    failed = await stack.run("true")
    spools.unlink()
    spools.mkdir()

    assert "could not go on with the task" in failed.end_reason
    assert (await stack.run("true")).state == TASK_STATE_SUCCEEDED


async def test_a_failing_disk_ends_an_agent_and_not_the_runner(stack, monkeypatch):
    def failing(*_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(ItemLog, "write_held", failing)

    task = await stack.run("say much\nwait never", "scripted")

    assert "Input/output error" in task.end_reason
    assert not live_tasks(stack.home)
    assert (await stack.run("true")).state == TASK_STATE_SUCCEEDED
