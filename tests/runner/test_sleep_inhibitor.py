"""A stand-in takes the place of the system's program, so no real sleep is prevented."""

import pytest

from tests.runner.processes import alive, until
from tests.support.checks import eventually


@pytest.fixture
def holds(unstarted, clock):
    """Return the pid and first option of each start of the program."""
    log, program = unstarted.directory / "holds", unstarted.bin / "systemd-inhibit"
    log.touch()
    program.write_text(f'#!/bin/sh\necho $$ $1 >>"{log}"; shift 3; exec "$@"\n')
    program.chmod(0o755)
    unstarted.runner_clock = clock
    return lambda: [line.split() for line in log.read_text().splitlines()]


async def released(clock, pid):
    await eventually(lambda: clock.advance(30) or not alive(pid))


async def test_one_hold_lasts_through_a_stream_of_tasks_and_then_ends(unstarted, holds, clock):
    stack = unstarted
    await stack.start()
    assert not holds()

    for _ in range(3):
        await stack.run("true")
        clock.advance(30)
    task = await stack.running(await stack.submit(until("go")))
    for _ in range(5):
        clock.advance(30)
        await stack.get(task)

    [(pid, option)] = await eventually(holds)
    assert alive(pid) and option == "--what=idle"
    await stack.paused(await stack.pause(task))
    await released(clock, pid)


async def test_a_waiting_task_holds_too(unstarted, holds, clock):
    stack = unstarted
    stack.settings["max_running"] = 0
    await stack.start()

    task = await stack.submit("true")

    [(pid, _)] = await eventually(holds)
    await stack.cancel(task)
    await released(clock, pid)


async def test_the_setting_turns_it_off(unstarted, holds, clock):
    unstarted.settings["keep_awake"] = False
    await unstarted.start()

    await unstarted.run("true")

    assert not holds() and not clock.sleepers


async def test_a_program_that_fails_is_not_started_for_each_task(unstarted, holds, clock):
    program = unstarted.bin / "systemd-inhibit"
    program.write_text(program.read_text().replace("shift 3", "exit 1"))
    await unstarted.start()
    await unstarted.run("true")
    [(pid, _)] = await eventually(holds)
    await eventually(lambda: not alive(pid))

    for _ in range(3):
        clock.advance(60)
        await unstarted.run("true")

    assert len(holds()) == 1
