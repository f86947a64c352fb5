"""The load gate."""

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_WAITING
from shiftboss.scheduler.v1.task_pb2 import WaitCode
from tests.support.checks import eventually


async def test_a_task_waits_out_red_and_the_settling_and_then_starts_by_itself(rig, clock):
    await rig.start(gated=True)
    assert (await rig.create()).wait_reason == "laptop has not reported its load yet"

    await rig.sample(load_per_core=3.4)
    assert (await rig.until("1", "MACHINE_RED")).wait_reason == "laptop is red: 3.4 load per core"

    clock.advance(40)
    await rig.sample()
    waiting = await rig.until("1", "SETTLING")
    assert waiting.wait_reason == "laptop is settling after red (3.4 load per core): 1m 20s left"

    for _ in range(2):
        clock.advance(40)
        await rig.sample()
    started = await rig.until("1", "STARTING")
    assert "green, 0.1 load per core, 12 GiB available" in started.placement_note


async def test_new_figures_change_the_reason_but_make_no_event(rig):
    await rig.start(gated=True)
    await rig.create()
    for load in (3.4, 5.0):
        await rig.sample(load_per_core=load)

        async def reason_has_it(load=load):
            return str(load) in (await rig.get("1")).wait_reason

        await eventually(reason_has_it)

    await rig.create()  # By now the passes for those readings are over.
    events = await rig.events(ids=["1"], kinds=[TASK_EVENT_KIND_WAITING])
    codes = [WaitCode.Name(event.task.wait_code) for event in events]
    assert codes == ["WAIT_CODE_NO_READING", "WAIT_CODE_MACHINE_RED"]


async def test_with_load_down_the_last_reading_goes_stale(rig, clock):
    await rig.start(gated=True)
    await rig.sample()
    await rig.create()
    await rig.until("1", "STARTING")
    await rig.load.stop()

    clock.advance(75)

    assert (await rig.create()).wait_reason == "laptop has not reported its load for 1m 15s"
