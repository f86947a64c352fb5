"""A command ends, pauses and is limited in a sandbox as it is outside."""

import asyncio
import sys
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2
from shiftboss_common.text.units import MIB
from shiftboss_runner.keeper.tree import Tree
from tests.runner.processes import alive, until
from tests.sandbox.servers import allow, provide, web_server
from tests.support.checks import eventually

ON = sandbox_pb2.SANDBOX_MODE_ON


def processes_of(stack, task):
    (keeper,) = stack.runner.task_roots().values()
    return Tree(keeper, task.id).members()


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("yes | head -1; echo ${PIPESTATUS[0]} $LC_CTYPE; cat; exit 139", id="exit"),
        pytest.param("trap 'echo got it' INT; kill -INT 0; kill -SEGV $$", id="signals"),
    ],
)
async def test_a_command_ends_as_it_does_outside(stack, script):
    tasks = await asyncio.gather(stack.run(script), stack.run(script, sandbox=ON))

    outside, inside = [(task.exit_code, task.end_reason, task.last_message) for task in tasks]
    assert inside == outside
    assert outside[0] == 139


async def test_a_cancelled_command_has_time_and_network_to_clean_up(stack):
    provide(stack, "curl")
    async with web_server() as web:
        await allow(stack, f"localhost:{web.port}")
        clean_up = f"sleep 0.3; curl -s localhost:{web.port}/gone; exit"
        script = f"(trap '{clean_up}' TERM; echo > ready; sleep 600 & wait) & wait"
        task = await stack.submit(script, sandbox=ON)
        await stack.written("ready")
        started = processes_of(stack, task)

        await stack.cancel(task)

        await eventually(lambda: not stack.spools)
    assert [request.target for request in web.requests] == [b"/gone"]
    assert not [process for process in started if alive(process.pid)]


@pytest.mark.slow
async def test_a_pause_stops_it_and_its_end_leaves_no_process(stack):
    provide(stack, "setsid")
    script = f"setsid env -i sleep 600 & echo > ready; {until('go')}; echo thawed"
    task = await stack.submit(script, sandbox=ON)
    await stack.written("ready")
    started = processes_of(stack, task)

    await stack.paused(await stack.pause(task))
    (stack.directory / "go").touch()
    await asyncio.sleep(0.3)
    assert await stack.output(task) == ""
    await stack.resume(task)

    assert (await stack.ended(task)).last_message == "thawed"
    assert not [process for process in started if alive(process.pid)]


@pytest.mark.slow
async def test_the_memory_limit_holds(stack):
    (stack.bin / "python").symlink_to(Path(sys.executable).resolve())
    hog = "python -S -c 'import time; held = b\"x\" * (200 << 20); time.sleep(600)'"

    task = await stack.run(hog, sandbox=ON, memory_limit_bytes=60 * MIB)

    assert task.failure_code == task_pb2.FAILURE_CODE_OUT_OF_MEMORY


@pytest.mark.slow
async def test_the_relay_is_not_taken_for_the_tasks_own_python(stack):
    task = await stack.submit("echo > ready; sleep 600", sandbox=ON)
    await stack.written("ready")

    relay = next(p for p in processes_of(stack, task) if p.name() == "shiftboss-relay")

    assert "python" not in " ".join(relay.cmdline())
    assert relay.memory_full_info().uss < 15 * MIB
