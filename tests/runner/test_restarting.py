"""What a runner waits for before it restarts, and what the next one finds."""

import asyncio

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_QUEUED, TASK_STATE_SUCCEEDED
from tests.runner.scripts import begin, prompts, said
from tests.support.checks import eventually


class WindDown:
    def __init__(self, stack):
        self._stack = stack
        self.tasks = None
        self.done = asyncio.create_task(stack.runner.wind_down(self._note))

    def _note(self, tasks):
        self.tasks = tasks
        return True

    async def waits_for(self, *tasks):
        await eventually(lambda: self.tasks == [task.id for task in tasks])
        assert not self.done.done()

    async def finish(self):
        await self.done
        await self._stack.runner.leave(end_all=False)
        await self._stack.restart("runner")


async def held_back(stack):
    """Queue tasks until the scheduler has heard of the restart, and return the one that waits."""

    async def probe():
        task = await stack.submit("true")
        return task.state == TASK_STATE_QUEUED and task

    return await eventually(probe)


async def test_a_turn_ends_and_messages_and_new_tasks_go_to_the_next_runner(stack):
    script = ["say working", "wait go", "say done"]
    agent = await begin(stack, *script)
    command = await stack.running(await stack.submit("until [ -e end ]; do sleep 0.05; done"))
    await said(stack, agent, "working")
    await stack.send(agent, "say first")

    winding = WindDown(stack)
    await winding.waits_for(agent)
    late = await held_back(stack)
    await stack.send(agent, "say second")
    (stack.directory / "go").touch()
    await winding.done

    assert late.wait_code == task_pb2.WAIT_CODE_NO_MACHINE
    assert "the runner of laptop restarts first" in late.wait_reason
    assert prompts(stack, await stack.get(agent)) == ["\n".join(script)]
    await winding.finish()
    (stack.directory / "end").touch()
    agent, command, late = [await stack.ended(task) for task in (agent, command, late)]
    assert prompts(stack, agent) == ["\n".join(script), "say first", "say second"]
    assert await stack.texts(agent, "assistant") == ["working", "done", "first", "second"]
    assert {task.state for task in (agent, command, late)} == {TASK_STATE_SUCCEEDED}
    assert [task.run_count for task in (agent, command, late)] == [2, 1, 1]


async def test_a_request_stays_open_and_is_not_waited_for(timed, clock):
    asker = await timed.asking(
        await begin(timed, "always ask touch allowed", access=task_pb2.ACCESS_ASK)
    )
    winding = WindDown(timed)
    await winding.waits_for(asker)

    clock.advance(2)
    await winding.finish()

    assert (await timed.get(asker)).pending_approval == asker.pending_approval
    await timed.approve(asker)
    assert (await timed.ended(asker)).state == TASK_STATE_SUCCEEDED
    assert (timed.directory / "allowed").exists()


async def test_a_request_can_be_answered_in_its_turn_while_another_agent_works(timed, clock):
    worker = await timed.running(await begin(timed, "wait go"))
    asker = await timed.asking(await begin(timed, "ask true", access=task_pb2.ACCESS_ASK))
    winding = WindDown(timed)
    await winding.waits_for(worker, asker)

    clock.advance(60)
    await timed.approve(asker)

    assert (await timed.ended(asker)).run_count == 1
    await winding.waits_for(worker)
    (timed.directory / "go").touch()
    assert await winding.done


async def test_a_turn_that_never_ends_is_resumed_after_two_hours(timed, clock):
    agent = await begin(timed, "run touch began; sleep 600")
    await eventually((timed.directory / "began").exists)
    winding = WindDown(timed)
    await winding.waits_for(agent)

    clock.advance(2 * 60 * 60)
    await winding.finish()

    agent = await timed.ended(agent)
    assert agent.state == TASK_STATE_SUCCEEDED
    assert "You were interrupted" in prompts(timed, agent)[1]


async def test_a_set_up_is_waited_for_only_before_a_command(stack):
    go = stack.directory / "go"
    set_up = f"touch {stack.directory}/$SHIFTBOSS_TASK_ID; until [ -e {go} ]; do sleep 0.05; done"
    stack.make_repository({".shiftboss.toml": f"set_up = '{set_up}'\n"})
    agent = await begin(stack, "say hello")
    command = await stack.submit("true", checkout="CHECKOUT_WORKTREE")
    await eventually(lambda: all((stack.directory / t.id).exists() for t in (agent, command)))

    winding = WindDown(stack)
    await winding.waits_for(command)
    go.touch()
    await winding.finish()

    agent, command = await stack.ended(agent), await stack.ended(command)
    assert prompts(stack, agent) == ["say hello"]
    assert (command.state, command.run_count) == (TASK_STATE_SUCCEEDED, 1)


async def test_a_restart_that_is_called_off_lets_all_go_on(stack):
    agent = await stack.running(await begin(stack, "wait go"))
    await stack.send(agent, "say more")
    assert await stack.runner.wind_down(lambda _tasks: False)
    late = await held_back(stack)

    stack.runner.carry_on()
    (stack.directory / "go").touch()

    assert (await stack.ended(late)).state == TASK_STATE_SUCCEEDED
    agent = await stack.ended(agent)
    assert (prompts(stack, agent), agent.run_count) == (["wait go", "say more"], 1)
