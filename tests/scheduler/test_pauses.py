"""Pausing and resuming tasks."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, ACTOR_PERSON, ACTOR_SCHEDULER
from shiftboss.scheduler.v1.scheduler_pb2 import PauseTaskRequest
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import PermissionDenied
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.operations.controls import Controls, pause, resume
from shiftboss_scheduler.service import MIGRATIONS
from tests.support.checks import eventually, refused

AGENT = {"agent": "codex", "access": task_pb2.ACCESS_FULL}
HOUR = {"seconds": 3600}


async def story(rig, id):
    """Return each pause's state or outcome, and whether it interrupted."""
    return [
        (pause_pb2.PauseOutcome.Name(p.outcome)[14:] if p.outcome else p.state, p.interrupted)
        for p in await rig.pauses(id)
    ]


async def test_a_frozen_command_frees_its_slot_and_thaws_in_the_same_run(rig):
    await rig.start(slots=1)
    await rig.create()
    await rig.create()

    paused = await rig.freeze("1", reason="lunch")
    assert paused.wait_reason == "paused by a person until resumed: lunch"
    assert await rig.states() == ["PAUSED", "STARTING"]

    resumed = await rig.resume("1")
    assert resumed.wait_code == task_pb2.WAIT_CODE_NO_SLOT
    assert resumed.pause.state == pause_pb2.PAUSE_STATE_RESUMING

    await rig.runner.end("2")
    await rig.runner.desired("1", "UNSPECIFIED")
    task = await rig.get("1")
    assert (task.state, task.run_count) == (task_pb2.TASK_STATE_RUNNING, 1)
    assert await story(rig, "1") == [("RESUMED", True)]


async def test_an_interrupted_agent_goes_on_in_its_conversation(rig):
    await rig.start()
    await rig.create(**AGENT)
    pausing = asyncio.create_task(rig.pause("1", now=True))
    await rig.runner.desired("1", "PAUSE_SOON")
    await rig.runner.end("1", "SUSPENDED", agent_conversation_id="abc")
    assert (await pausing).state == task_pb2.TASK_STATE_PAUSED

    await rig.resume("1")

    await eventually(lambda: len(rig.runner.assignments) == 2)
    assert rig.runner.assignments[1].task.agent_conversation_id == "abc"
    notes = [event.note for event in await rig.events() if event.note]
    assert (notes[0], notes[-1]) == ("Paused by a person until resumed.", "Resumed.")


@pytest.mark.parametrize(("end", "outcome"), [("SUCCEEDED", "FINISHED"), ("FAILED", "FAILED")])
async def test_an_agent_keeps_its_slot_for_its_turn_and_may_end_in_it(rig, end, outcome):
    await rig.start(slots=1)
    await rig.create(**AGENT)
    await rig.create()
    assert (await rig.pause("1")).pause.state == pause_pb2.PAUSE_STATE_PAUSING
    await rig.runner.desired("1", "PAUSE_AFTER_TURN")
    assert await rig.states() == ["STARTING", "QUEUED"]

    await rig.runner.end("1", end)

    assert await story(rig, "1") == [(outcome, False)]


async def test_a_task_that_fails_while_pausing_stays_paused_instead_of_retrying(rig, clock):
    await rig.start()
    await rig.create(max_retries=1, **AGENT)
    await rig.pause("1")
    await rig.runner.end("1", "FAILED")
    clock.advance(60)
    assert await rig.states() == ["PAUSED"]
    assert (await rig.resume("1")).run_count == 2


async def test_a_pause_called_off_too_late_only_sends_the_agent_round_the_queue(rig):
    await rig.start()
    await rig.create(**AGENT)
    await rig.pause("1")
    await rig.resume("1")
    await rig.runner.end("1", "SUSPENDED")
    assert (await rig.get("1")).run_count == 2


async def test_a_late_report_of_an_earlier_freeze_frees_no_slot(rig, clock):
    await rig.start()
    await rig.create()
    await rig.freeze("1")
    await rig.resume("1")
    pausing = asyncio.create_task(rig.pause("1"))
    await eventually(lambda: [order.number for order in rig.runner.orders.values()] == [3])
    await rig.runner.report("1", "FROZEN", order_number=1)
    await rig.runner.end((await rig.create()).id)  # Reports are handled in order.
    assert await rig.states() == ["RUNNING", "SUCCEEDED"]
    await rig.runner.freeze("1")
    assert (await pausing).state == task_pb2.TASK_STATE_PAUSED


async def test_a_pause_that_ran_out_in_an_outage_ends_at_once_and_ranks_higher(rig, clock):
    await rig.start(slots=0)
    await rig.create(priority=task_pb2.PRIORITY_BLOCKING)
    await rig.create()
    assert (await rig.pause("2", duration=HOUR)).wait_reason == "paused by a person for 1h"

    rig.runner.disconnect()
    clock.advance(3600, asleep=True)
    await rig.restart_scheduler()
    await rig.runner.connect(slots=1)

    assert await rig.states() == ["QUEUED", "STARTING"]
    assert [pause.ran_out for pause in await rig.pauses("2")] == [True]


async def test_a_pause_that_ran_out_while_the_machine_slept_ends_on_waking(rig, clock):
    await rig.start(slots=0)
    await rig.create()
    await rig.pause("1", duration=HOUR)
    clock.advance(7200, asleep=True)
    clock.advance(5)
    await rig.until("1", "NO_SLOT")


async def test_cancelling_a_frozen_command_stops_it_and_nothing_thaws_it_meanwhile(rig):
    await rig.start()
    await rig.create()
    await rig.freeze("1", duration=HOUR)
    cancelling = asyncio.create_task(rig.cancel("1"))
    await rig.runner.desired("1", "STOP")
    with refused("FAILED_PRECONDITION", "being cancelled"):
        await rig.resume("1")
    await rig.runner.end("1", "STOPPED")
    assert (await cancelling).state == task_pb2.TASK_STATE_CANCELLED
    assert await story(rig, "1") == [("CANCELLED", True)]


async def test_repeating_a_pause_or_a_resume_changes_nothing(rig):
    await rig.start(slots=0)
    await rig.create()
    for verb in (rig.pause, rig.resume):
        await verb("1")
        before = await rig.events()
        await verb("1")
        assert await rig.events() == before
    assert len(await rig.pauses("1")) == 1


async def test_a_pause_lasts_sixty_days_at_most(rig, clock):
    await rig.start(slots=0)
    await rig.create()
    longest = timedelta(days=60)
    for terms in (
        {"duration": longest + timedelta(seconds=1)},
        {"duration": {"seconds": 1 << 60}},
        {"duration": {}},
        {"until": to_timestamp(clock.now())},
    ):
        with refused("INVALID_ARGUMENT", next(iter(terms)), "60 days"):
            await rig.pause("1", **terms)
    assert "for 60d" in (await rig.pause("1", duration=longest)).wait_reason


async def test_nobody_lifts_or_changes_the_pause_of_a_higher_rank(rig, home, clock):
    await rig.start(slots=0)
    await rig.create()
    ranked = [ACTOR_SCHEDULER, ACTOR_ORCHESTRATOR, ACTOR_PERSON]
    # Over the wire every caller is a person, so this goes in one level below it.
    async with open_database(home.database("scheduler"), MIGRATIONS) as database:
        controls = Controls(Dispatcher(database, Fleet([], clock), clock, rig.policy))
        for lower, higher in itertools.combinations(ranked, 2):
            await controls.one("1", pause(PauseTaskRequest(), lower))
            assert (
                await controls.one("1", pause(PauseTaskRequest(), higher))
            ).pause.actor == higher
            with pytest.raises(PermissionDenied):
                await controls.one("1", resume(lower))
            with pytest.raises(PermissionDenied):
                await controls.one("1", pause(PauseTaskRequest(duration=HOUR), lower))
            await controls.one("1", resume(higher))


async def test_after_a_reboot_a_command_fails_and_an_agent_is_resumed(rig):
    await rig.start()
    await rig.create()
    await rig.create(**AGENT)
    await rig.runner.report("2", "RUNNING", agent_conversation_id="abc")
    await rig.until("2", "RUNNING")
    await rig.restart_scheduler()

    await rig.runner.connect(boot_id="boot-2")

    assert (await rig.get("1")).failure_code == task_pb2.FAILURE_CODE_INTERRUPTED
    await eventually(lambda: len(rig.runner.assignments) == 3)
    assert rig.runner.assignments[2].task.agent_conversation_id == "abc"
