"""Runs the table of probes from each command of an agent's task, with the sandbox and without."""

import json

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, scheduler_pb2, task_pb2
from tests.support.checks import eventually
from tests.support.repositories import commit

PLACES = ("set-up", "command", "check")


@pytest.mark.parametrize("sandboxed", [True, False], ids=["by default", "with --no-sandbox"])
async def test_each_probe_succeeds_only_without_the_sandbox(unstarted, world, sandboxed):
    stack = unstarted
    files = {f"{place}.sh": world.script(place) for place in (*PLACES, "teardown")}
    commands = {"set_up": "set-up", "check": "check", "teardown": "teardown"}
    lines = [f"{key} = {json.dumps(f'bash {place}.sh')}\n" for key, place in commands.items()]
    commit(stack.directory, {**files, ".shiftboss.toml": "".join(lines)})
    await stack.start()
    mode = {} if sandboxed else {"sandbox": sandbox_pb2.SANDBOX_MODE_OFF}

    task = await stack.run(
        "run bash command.sh", "scripted", access=task_pb2.ACCESS_EDIT, unattended=True, **mode
    )
    await stack.scheduler.ArchiveTask(scheduler_pb2.ArchiveTaskRequest(id=task.id))
    await eventually(lambda: _is_torn_down(stack, task))

    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
    set_up, _, check = (await stack.output(task)).partition("end of probes\n")
    printed = {
        "set-up": f"{set_up}end of probes",
        "command": (await stack.items(task, "tool"))[0].tool.output,
        "check": check,
    }
    for place in PLACES:
        assert world.succeeded(place, printed[place]) == (set() if sandboxed else world.names())
    # Its output is not kept, so only its changes show.
    assert bool(world.succeeded("teardown", "end of probes")) != sandboxed


async def _is_torn_down(stack, task):
    now = await stack.get(task)
    return now.HasField("archive_time") and not now.HasField("teardown")
