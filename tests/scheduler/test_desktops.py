"""Tasks with a desktop, against the real desktops service."""

import asyncio

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_SERVICE
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_desktops.providers.contract import DesktopError
from tests.scheduler.conftest import Puppet
from tests.support.checks import eventually
from tests.support.desktops import DesktopsRig

AGENT = {"agent": "codex", "access": task_pb2.ACCESS_FULL}


@pytest.fixture
async def desks(rig, host, home, clock):
    rig.desktops = host.link("desktops", ROLE_SERVICE)
    return await DesktopsRig(host, home, clock).up(max_running=1)


def waiting_for(rig, id, words):
    return rig.once(id, lambda task: words in task.wait_reason)


async def suspend(rig, id):
    pausing = asyncio.create_task(rig.pause(id, now=True))
    await rig.runner.desired(id, "PAUSE_SOON")
    await rig.runner.end(id, "SUSPENDED", agent_conversation_id="talk")
    await pausing


async def test_a_task_runs_on_its_desktop_and_frees_it_at_the_end(rig, desks):
    await rig.start()
    await rig.create(desktop_options={"screen_width": 640, "enabled_packages": ["xterm"]})

    given = (await rig.runner.assigned("1", 1)).desktop

    assert given == await desks.get((await rig.get("1")).desktop_id)
    assert (given.task, given.display, given.screen_width) == ("1", ":1", 640)
    assert given.vnc_password and given.enabled_packages == ["xterm"]
    await rig.runner.end("1")
    await desks.until()
    assert desks.engine.screens == {}
    assert (await rig.get("1")).desktop_id == ""


async def test_it_waits_for_a_desktop_without_a_slot_and_says_its_place(rig, desks):
    await rig.start(slots=2)
    for _ in range(3):
        await rig.create(desktop=True)
    await rig.runner.run_of("1")

    third = await waiting_for(rig, "3", "number 2")
    await rig.create()

    assert third.wait_code == task_pb2.WAIT_CODE_DESKTOP
    assert third.wait_reason == (
        "its desktop is number 2 in line: laptop is at its limit of 1 running desktop"
    )
    assert await rig.states() == ["STARTING", "QUEUED", "QUEUED", "STARTING"]
    await rig.runner.end("1")
    await rig.runner.run_of("2")
    await waiting_for(rig, "3", "number 1")


@pytest.mark.parametrize("held_by", [{}, {"after": ["1"]}], ids=["no slot", "another task"])
async def test_it_asks_only_once_nothing_else_holds_it_back(rig, desks, held_by):
    await rig.start(slots=2 if held_by else 1)
    await rig.create()

    held = await rig.create(desktop=True, **held_by)

    assert held.wait_code not in (task_pb2.WAIT_CODE_DESKTOP, task_pb2.WAIT_CODE_UNSPECIFIED)
    await desks.tick()
    assert await desks.all() == []
    await rig.runner.end("1")
    assert (await rig.runner.assigned("2", 1)).desktop.display


async def test_a_pause_stops_the_desktop_and_a_resume_queues_for_the_same_one(rig, desks):
    await rig.start()
    await rig.create(desktop=True, **AGENT)
    await rig.create(desktop=True)
    first = (await rig.runner.assigned("1", 1)).desktop

    await suspend(rig, "1")
    await desks.until("STOPPED", "RUNNING")
    await rig.resume("1")
    await waiting_for(rig, "1", "number 1 in line")
    await rig.runner.end("2")

    second = (await rig.runner.assigned("1", 2)).desktop
    assert (second.id, second.display) == (first.id, ":3")


async def test_a_frozen_command_thaws_only_once_its_desktop_is_back(rig, desks):
    await rig.start()
    await rig.create(desktop=True)
    await rig.runner.run_of("1")
    await rig.freeze("1")
    await desks.until("STOPPED")
    slow = desks.engine.hold("start")

    await rig.resume("1")
    await desks.until("STARTING")
    assert (await rig.get("1")).wait_code == task_pb2.WAIT_CODE_DESKTOP
    slow.set()

    assert (await rig.until("1", "RUNNING")).run_count == 1


async def test_a_task_that_is_paused_or_cancelled_in_line_leaves_it(rig, desks):
    await desks.limit(0)
    await rig.start()
    await rig.create(desktop=True)
    await rig.create(desktop=True)
    await desks.until("QUEUED", "QUEUED")

    await rig.pause("1")
    await rig.cancel("2")

    await desks.until("STOPPED")


async def test_it_waits_while_the_service_is_down_and_its_desktop_goes_once_it_is_back(rig, desks):
    await desks.down()
    await rig.start()

    task = await rig.create(desktop=True)

    assert "the desktops service has not answered" in task.wait_reason
    await desks.up()
    await rig.runner.run_of("1")
    await desks.down()
    await rig.runner.end("1")
    await rig.restart_scheduler()
    await desks.up()
    await desks.until()


async def test_it_says_what_the_provider_lacks(rig, desks):
    desks.engine.down = "Install TigerVNC."
    await rig.start()
    await rig.create(desktop=True)

    task = await waiting_for(rig, "1", "TigerVNC")

    assert task.wait_reason == "its desktop is not ready yet. Install TigerVNC"
    desks.engine.down = ""
    await desks.tick()
    await rig.runner.run_of("1")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"desktop": True}, "No screens found."),
        ({"desktop_options": {"enabled_skills": ["figma"]}}, 'There is no skill "figma"'),
        ({"desktop_options": {"screen_width": 7}}, "width cannot be 7"),
    ],
)
async def test_a_desktop_that_fails_fails_its_task_with_the_cause(rig, desks, fields, cause):
    desks.engine.errors["start"] = DesktopError("No screens found.")
    await rig.start()
    await rig.create(**fields)

    task = await rig.until("1", "FAILED")

    assert task.failure_code == task_pb2.FAILURE_CODE_DESKTOP_FAILED and cause in task.end_reason
    assert task.run_count == 0
    await desks.until()


async def test_a_retry_gets_a_new_desktop_even_if_the_failed_one_is_still_there(rig, desks):
    desks.engine.errors["start"] = DesktopError("No screens found.")
    desks.engine.hold("delete")
    await rig.start()
    await rig.create(desktop=True)
    await rig.until("1", "FAILED")
    desks.engine.errors.clear()

    await rig.retry("1")

    assert (await rig.runner.assigned("1", 1)).desktop.id == "2"


async def test_a_desktop_lost_under_an_agent_is_replaced_when_it_goes_on(rig, desks):
    await rig.start()
    await rig.create(desktop=True, **AGENT)
    await rig.runner.run_of("1")
    desks.engine.screens.clear()
    await desks.tick()
    await desks.until("FAILED")

    await suspend(rig, "1")
    await desks.until()
    await rig.resume("1")

    assert (await rig.runner.assigned("1", 2)).desktop.id == "2"


async def test_an_edit_of_its_options_replaces_the_desktop(rig, desks):
    await desks.limit(0)
    await rig.start()
    await rig.create(desktop=True)
    await desks.until("QUEUED")

    await rig.edit("1", desktop_options={"screen_width": 800})

    async def widths():
        return [desktop.screen_width for desktop in await desks.all()] == [800]

    await eventually(widths)
    await rig.edit("1", desktop=False)
    assert not (await rig.runner.assigned("1", 1)).HasField("desktop")
    await desks.until()


async def test_it_runs_only_on_the_machine_of_its_desktop(rig, desks, host):
    rig.runner = Puppet(host, "attic")
    await rig.start()
    await rig.create(desktop=True)
    await rig.create(desktop=True, pinned_machine="attic")

    await waiting_for(rig, "1", "it can run only on laptop")

    assert "Desktops are on laptop" in (await rig.until("2", "FAILED")).end_reason
    assert rig.runner.assignments == []


async def test_a_task_that_may_wait_for_hours_lets_its_desktop_stop(rig, desks):
    slow = desks.engine.hold("start")
    await rig.start(capabilities=["gpu"])
    await rig.create(desktop=True, needs=["gpu"])
    await desks.until("STARTING")
    rig.runner.disconnect()
    await rig.runner.connect()

    slow.set()

    await desks.until("STOPPED")
    await rig.until("1", "NEEDS")


async def test_a_desktop_of_a_person_is_left_alone(rig, desks):
    await desks.limit(2)
    await desks.create("mine")
    await rig.start()
    await rig.create(desktop=True)
    await rig.runner.end("1")

    [left] = await desks.until("RUNNING")

    assert left.name == "mine"


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_desktop_is_sandboxed_if_its_task_is_on_that_machine(rig, desks, enabled):
    await rig.start(sandbox_enabled=enabled)
    await rig.create(desktop=True, agent="codex", access=task_pb2.ACCESS_EDIT)

    given = (await rig.runner.assigned("1", 1)).desktop

    assert given.sandboxed == desks.engine.specs[given.id].sandboxed == enabled


async def test_a_task_that_gains_a_sandbox_gets_another_desktop(rig, desks):
    await rig.start()
    await rig.create(desktop=True, **AGENT)
    first = (await rig.runner.assigned("1", 1)).desktop
    await suspend(rig, "1")

    await rig.edit("1", access=task_pb2.ACCESS_EDIT)
    await rig.resume("1")

    second = (await rig.runner.assigned("1", 2)).desktop
    assert (first.sandboxed, second.sandboxed) == (False, True)
    assert [desktop.id for desktop in await desks.until("RUNNING")] == [second.id]
