import asyncio
import signal

import pytest

from shiftboss.chat.v1.item_pb2 import ORIGIN_SYSTEM
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse, RunOrder
from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_CANCELLED,
    TASK_STATE_RUNNING,
    TASK_STATE_SUCCEEDED,
)
from shiftboss_common.processes import signals
from shiftboss_runner import runner
from shiftboss_runner.output.spool import live_tasks
from shiftboss_runner.runs import pausing
from tests.runner.processes import alive, python, until
from tests.support import scripted_agent
from tests.support.checks import eventually

TICK = "while :; do echo >>ticks; sleep 0.005; done"
DETACHED_TICKER = python(
    f"import subprocess as s; print(s.Popen({TICK!r}, shell=True, start_new_session=True).pid)"
)
TICKING = f"{DETACHED_TICKER} >pid; {until('go')}"


def the_run(stack):
    (run,) = stack.runner._runs.values()
    return run


async def answered(stack, number):
    await eventually(lambda: the_run(stack).report.order_number == number)
    return the_run(stack).report.state


async def ticks(stack):
    path = stack.directory / "ticks"
    await stack.written("ticks")
    before = path.stat().st_size
    await asyncio.sleep(0.1)
    return path.stat().st_size > before


async def pushing(stack, agent):
    """Start a task in which a stand-in for git pushes until the file "pushed" exists."""
    git = stack.bin / "git"
    git.write_text(f"#!/bin/sh\necho >pushing; {until('pushed')}\n")
    git.chmod(0o755)
    push = "git -C . push origin"
    script = f"{push}; {until('never')}" if agent == "shell" else f"run {push}\nwait never"
    task = await stack.submit(script, agent)
    await stack.written("pushing")
    return task


async def test_a_pause_freezes_the_whole_tree_until_it_is_lifted(either):
    stack = either
    task = await stack.submit(TICKING)
    await stack.written("ticks")
    freed = stack.runner.run_ended.next()

    await stack.paused(await stack.pause(task))
    assert freed.is_set() and not await ticks(stack)
    await stack.restart("runner")
    assert await answered(stack, 1) == runner_pb2.RUN_STATE_FROZEN
    assert not await ticks(stack)
    await stack.resume(task)

    await eventually(lambda: ticks(stack))
    assert await answered(stack, 2) == runner_pb2.RUN_STATE_RUNNING
    freed = stack.runner.run_ended.next()
    (stack.directory / "go").touch()
    task = await stack.ended(task)
    assert (task.state, task.run_count, freed.is_set()) == (TASK_STATE_SUCCEEDED, 1, True)


async def test_a_frozen_command_may_clean_up_when_it_is_cancelled(either):
    task = await either.submit(f"trap 'echo cleaned; exit' TERM; {TICKING}")
    pid = await either.written("pid")
    await either.paused(await either.pause(task))

    task = await either.cancel(task)

    assert task.state == TASK_STATE_CANCELLED and task.last_message.endswith("cleaned")
    assert not alive(pid)


async def test_a_new_runner_keeps_a_command_frozen_with_no_scheduler_to_ask(stack):
    task = await stack.submit(TICKING)
    pid = await stack.written("pid")
    await stack.written("ticks")
    await stack.paused(await stack.pause(task))
    await stack.stop("scheduler")

    await stack.restart("runner")

    await eventually(lambda: the_run(stack).report.state == runner_pb2.RUN_STATE_FROZEN)
    assert not await ticks(stack)
    await stack.runner.leave(end_all=True)
    assert not alive(pid)


async def test_the_last_of_many_quick_orders_holds(either):
    task = await either.submit(TICKING)
    await either.written("ticks")

    for _ in range(10):
        await either.pause(task)
        await either.resume(task)
    await either.paused(await either.pause(task))
    await eventually(lambda: the_run(either).report.state == runner_pb2.RUN_STATE_FROZEN)

    assert not await ticks(either)


@pytest.mark.parametrize(("agent", "script"), [("shell", until("go")), ("scripted", "wait go")])
async def test_an_order_may_come_together_with_its_run(unstarted, monkeypatch, agent, script):
    stack, held, obey = unstarted, ConnectResponse(), runner.Runner._apply_orders

    def obey_once_paused(self, orders):
        if orders.assignments and not held.orders:
            held.MergeFrom(orders)
        elif orders.orders and not held.orders:
            held.MergeFrom(orders)
            obey(self, held)
        else:
            obey(self, orders)

    monkeypatch.setattr(runner.Runner, "_apply_orders", obey_once_paused)
    await stack.start()
    task = await stack.submit(script, agent)

    await stack.paused(await stack.pause(task))
    (stack.directory / "go").touch()
    await stack.resume(task)

    assert (await stack.ended(task)).state == TASK_STATE_SUCCEEDED
    assert not await stack.items(task, "user")  # The agent got its prompt, and no "go on".


async def test_an_agent_that_finishes_its_turn_just_succeeds(stack):
    task = await stack.running(await stack.submit("wait go\nsay done", "scripted"))

    await stack.pause(task)
    assert await answered(stack, 1) == runner_pb2.RUN_STATE_RUNNING
    (stack.directory / "go").touch()

    task = await stack.ended(task)
    assert (task.state, task.last_message, task.run_count) == (TASK_STATE_SUCCEEDED, "done", 1)


async def test_a_turn_gets_two_hours_and_a_pause_can_be_called_off(timed, clock):
    task = await timed.submit("run echo >began; sleep 600", "scripted")
    await timed.written("began")
    await eventually(lambda: timed.items(task))
    await timed.pause(task)
    await answered(timed, 1)
    clock.advance(7199)
    await timed.resume(task)
    await answered(timed, 2)
    await timed.pause(task)
    await answered(timed, 3)

    clock.advance(7199)
    assert (clock.sleepers, the_run(timed).stopping.is_set()) == (1, False)
    assert (await timed.get(task)).state == TASK_STATE_RUNNING
    clock.advance(1)

    assert (await timed.paused(task)).pause.interrupted
    assert not live_tasks(timed.home)


@pytest.mark.parametrize("agent", ["shell", "scripted"])
@pytest.mark.parametrize("end", ["the push ends", "five minutes pass", "memory is short"])
@pytest.mark.slow
async def test_a_pause_waits_for_a_push(timed, clock, monkeypatch, agent, end):
    monkeypatch.setattr("shiftboss_scheduler.operations.controls._PAUSE_WAIT_SECONDS", 0)
    task = await pushing(timed, agent)
    await timed.pause(task, now=True)
    await answered(timed, 1)
    clock.advance(290)
    await asyncio.sleep(0.01)
    await eventually(lambda: clock.sleepers)
    assert (await timed.get(task)).state == TASK_STATE_RUNNING

    if end == "the push ends":
        (timed.directory / "pushed").touch()
        await eventually(lambda: not pausing._git_is_busy(the_run(timed)))
        clock.advance(1)
    elif end == "five minutes pass":
        clock.advance(10)
    else:
        the_run(timed).apply_order(
            RunOrder(desired_state=runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE, number=2)
        )
        await timed.runner.run_ended.next().wait()
        return

    await timed.paused(task)


@pytest.mark.parametrize(
    ("line", "delicate"),
    [
        ("git push", True),
        ("/usr/bin/git -C push rebase main", True),
        ("git -c a=b --git-dir x --work-tree=y --no-pager merge topic", True),
        ("/bin/sh /opt/bin/git push", True),
        ("git -C push status", False),
        ("git stash push", False),
        ("git merge-base a b", False),
        ("echo git push", False),
        ("git -C", False),
        ("", False),
    ],
)
def test_only_a_push_a_merge_or_a_rebase_is_waited_for(line, delicate):
    assert pausing.is_uninterruptible(line.split()) == delicate


async def interrupted(stack, *flags):
    stack.agents["codex"] = {"command": scripted_agent.command(*flags)}
    await stack.start()
    script = "say halfway\nrun sleep 600 >/dev/null 2>&1 & echo $! >pid\nwait go"
    task = await stack.submit(script, "codex")
    await stack.written("pid")
    return task


@pytest.mark.parametrize("flags", [(), ("--late-replay",)])
async def test_a_paused_agent_goes_on_in_its_conversation(unstarted, flags):
    stack = unstarted
    task = await interrupted(stack, *flags)
    paused = await stack.paused(await stack.pause(task, now=True))
    assert not alive(await stack.written("pid"))

    task = await stack.ended(await stack.resume(task))

    (told,) = await stack.items(task, "user")
    assert told.origin == ORIGIN_SYSTEM and "go on where you were" in told.user.text
    assert await stack.texts(task, "assistant") == ["halfway", told.user.text]
    assert task.agent_conversation_id == paused.agent_conversation_id != ""


async def test_the_mode_is_set_again_after_a_load(unstarted, monkeypatch):
    monkeypatch.setattr("shiftboss_runner.agents.resuming._GO_ON", "\nmode")
    task = await interrupted(unstarted)
    await unstarted.paused(await unstarted.pause(task, now=True))

    task = await unstarted.ended(await unstarted.resume(task))

    assert task.last_message == "agent-full-access"


@pytest.mark.parametrize("flags", [(), ("--cannot-load",)], ids=["history lost", "not offered"])
async def test_an_agent_that_cannot_load_starts_afresh(unstarted, flags):
    stack = unstarted
    task = await interrupted(stack, *flags)
    paused = await stack.paused(await stack.pause(task, now=True))
    if not flags:
        (stack.user_home / ".scripted-agent" / paused.agent_conversation_id).unlink()
    (stack.directory / "go").touch()

    task = await stack.ended(await stack.resume(task))

    *_, asked, quoted, _ = await stack.texts(task, "assistant")
    assert asked.endswith("Your last message was:") and quoted == "halfway"
    assert any("starts afresh" in note for note in await stack.texts(task, "note"))
    assert task.agent_conversation_id not in ("", paused.agent_conversation_id)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["shutdown", "power cut"])
async def test_an_agent_is_resumed_after_a_reboot(unstarted, monkeypatch, number):
    stack = unstarted
    task = await stack.running(await interrupted(stack))
    keeper = stack.runner.task_roots()[task.id]
    signals.send(keeper, signal.SIGSTOP)
    await stack.stop("runner")
    signals.send(keeper, number)
    if number == signal.SIGTERM:
        signals.send(keeper, signal.SIGCONT)
    monkeypatch.setattr(runner, "boot_id", lambda: "another")

    await stack.start("runner")

    ended = await stack.ended(task)
    assert (ended.state, ended.run_count) == (TASK_STATE_SUCCEEDED, 2)
    assert ended.agent_conversation_id == task.agent_conversation_id


async def test_an_agent_is_resumed_if_its_keeper_hears_of_a_shutdown_first(unstarted):
    task = await interrupted(unstarted)

    signals.send(unstarted.runner.task_roots()[task.id], signal.SIGTERM)

    task = await unstarted.ended(task)
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 2)


async def test_a_forced_shutdown_ends_an_agent_for_good(unstarted):
    task = await interrupted(unstarted)

    await unstarted.runner.leave(end_all=True)

    assert (await unstarted.ended(task)).state == TASK_STATE_CANCELLED
