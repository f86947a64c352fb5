"""The queue and the reconciler, through the service."""

import asyncio
import contextlib
import random
import sqlite3

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.load.v1 import sampler_pb2, sampler_pb2_grpc
from shiftboss_common.text.units import GIB
from shiftboss_desktops import service
from shiftboss_desktops.lifecycle.plan import BACKOFF
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown
from shiftboss_desktops.reconciler import PASS_SECONDS
from shiftboss_desktops.records import State
from shiftboss_load.service import open_load
from shiftboss_load.settings import LoadSettings
from tests.support.checks import eventually
from tests.support.desktops import DesktopsRig


@pytest.fixture
async def desks(host, home, clock):
    return await DesktopsRig(host, home, clock).up(max_running=1)


async def a_line_of(desks, count):
    for _ in range(count):
        await desks.create()
    return await desks.until("RUNNING", *["QUEUED"] * (count - 1))


async def test_a_freed_slot_goes_to_the_oldest_waiter_with_no_timer(desks):
    line = await a_line_of(desks, 3)
    assert [desktop.queue_position for desktop in line] == [0, 1, 2]

    await desks.stop("1")
    await desks.until("STOPPED", "RUNNING", "QUEUED")
    again = await desks.start("1")
    assert again.queue_position == 2
    assert again.state_message == "laptop is at its limit of 1 running desktop"

    await desks.delete("2")
    await desks.until("QUEUED", "RUNNING")
    assert desks.engine.started == ["1", "2", "3"]


async def test_the_queue_time_outlasts_passes_repeated_starts_and_restarts(desks):
    _, waiter, _ = await a_line_of(desks, 3)

    await desks.tick(60)
    await desks.start("2")
    await desks.up()
    await desks.tick(60)

    assert (await desks.all())[1] == waiter
    assert desks.engine.started == ["1"]


async def test_a_clock_that_is_set_back_lets_nobody_jump_the_line(desks):
    await a_line_of(desks, 2)
    desks.clock.advance(-3600, asleep=True)

    await desks.create()

    assert (await desks.until("RUNNING", "QUEUED", "QUEUED"))[2].queue_position == 2


@pytest.mark.parametrize("damage", [None, "last Tuesday", 2**62])
async def test_a_waiter_with_no_readable_time_goes_to_the_back(desks, damage):
    await a_line_of(desks, 3)
    await desks.down()
    with contextlib.closing(sqlite3.connect(desks.home.database("desktops"))) as db, db:
        db.execute("UPDATE desktops SET queue_time = ? WHERE id = 2", [damage])
    await desks.up()

    assert [desktop.queue_position for desktop in await desks.all()] == [0, 2, 1]
    await desks.stop("1")
    await desks.until("STOPPED", "QUEUED", "RUNNING")


async def test_one_that_is_slow_to_be_made_is_not_passed(desks):
    slow = desks.engine.hold("create", "1")
    await desks.create()
    await desks.create()
    await desks.until("CREATING", "QUEUED")

    slow.set()

    await desks.until("RUNNING", "QUEUED")


async def test_lowering_the_limit_stops_nothing_and_a_set_limit_outlasts_a_restart(desks):
    await a_line_of(desks, 4)
    await desks.limit(3)
    await desks.until("RUNNING", "RUNNING", "RUNNING", "QUEUED")

    lowered = await desks.limit(2)
    assert (lowered.max_running, lowered.running_count) == (2, 3)
    await desks.stop("1")
    await desks.until("STOPPED", "RUNNING", "RUNNING", "QUEUED")

    await desks.up(max_running=5)
    assert (await desks.settings()).max_running == 2
    assert (await desks.limit(None)).max_running == 5
    await desks.until("STOPPED", "RUNNING", "RUNNING", "RUNNING")


async def test_ten_starts_at_once_keep_to_the_limit(desks):
    await desks.limit(3)

    await asyncio.gather(*(desks.create() for _ in range(10)))

    await desks.until(*["RUNNING"] * 3, *["QUEUED"] * 7)
    assert desks.engine.calls["start"] == 3


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_no_mix_of_calls_and_crashes_passes_the_limit_or_wastes_a_slot(desks, seed):
    chance, engine = random.Random(seed), desks.engine
    await desks.up(max_running=2)
    ids = [(await desks.create(autostart=n % 3 == 0)).id for n in range(8)]

    async def act(id):
        verb = chance.choices([desks.start, desks.stop, desks.delete], [10, 8, 1])[0]
        with contextlib.suppress(grpc.RpcError):  # It has been removed.
            await verb(id)

    for _ in range(12):
        held = engine.hold(chance.choice(["create", "start", "stop"]), chance.choice([None, *ids]))
        await asyncio.gather(*map(act, chance.choices(ids, k=5)))
        if engine.running and chance.random() < 0.3:
            engine.screens[chance.choice(engine.running)] = None
        if chance.random() < 0.2:
            await desks.up()
        held.set()
        desks.clock.advance(PASS_SECONDS)

    async def at_rest():
        await desks.tick(0)
        found = await desks.all()
        states = {State(desktop.state).name for desktop in found}
        running = {desktop.id for desktop in found if desktop.state == State.RUNNING}
        possible = {"RUNNING", "STOPPED", *["QUEUED"] * (len(running) == 2)}
        return states <= possible and running == set(engine.running)

    await eventually(at_rest)
    assert engine.most_running == 2


async def test_a_listing_that_a_start_overtakes_is_not_believed(desks):
    starting = desks.engine.hold("start")
    await desks.create()
    await desks.until("STARTING")
    listing, before = desks.engine.hold("list_desktops"), desks.engine.calls["list_desktops"]
    second = asyncio.create_task(desks.create())
    await eventually(lambda: desks.engine.calls["list_desktops"] > before)

    starting.set()
    running, _ = await desks.until("RUNNING", "PENDING")
    desks.clock.advance(1)
    listing.set()

    await second
    assert (await desks.until("RUNNING", "QUEUED"))[0] == running


async def test_the_timer_finds_what_was_done_by_hand(desks):
    await a_line_of(desks, 3)
    desks.engine.run_by_hand("3")
    del desks.engine.screens["1"]
    await eventually(lambda: desks.clock.sleepers)

    desks.clock.advance(PASS_SECONDS)

    removed, *_ = await desks.until("FAILED", "QUEUED", "RUNNING")
    assert "removed outside Shiftboss" in removed.state_message and not removed.vnc_port
    await desks.limit(3)
    await desks.start("1")
    await desks.until("RUNNING", "RUNNING", "RUNNING")


async def test_autostart_backs_off_and_heeds_a_stop_until_the_next_boot(desks, monkeypatch):
    async def dies():
        await desks.until("RUNNING")
        desks.engine.screens["1"] = None
        await desks.tick()

    await desks.create(autostart=True)
    await dies()
    await desks.tick(0)
    await dies()
    await desks.tick(BACKOFF.first.seconds - 1)
    assert "again after 10s" in (await desks.get("1")).state_message
    await desks.tick(1)
    await desks.until("RUNNING")

    await desks.stop("1")
    await desks.until("STOPPED")
    await desks.up()
    await desks.tick(3600)
    assert await desks.states() == ["STOPPED"]
    monkeypatch.setattr(service, "boot_id", lambda: "another")
    await desks.up()
    await desks.until("RUNNING")


@pytest.mark.parametrize(
    ("method", "during", "after"),
    [
        ("create", "CREATING", ["RUNNING"]),
        ("start", "STARTING", ["RUNNING"]),
        ("stop", "STOPPING", ["STOPPED"]),
        ("delete", "DELETING", []),
    ],
)
async def test_an_operation_that_a_crash_cut_short_is_finished(desks, method, during, after):
    held = desks.engine.hold(method)
    await desks.create()
    if method in ("stop", "delete"):
        await desks.until("RUNNING")
        await getattr(desks, method)("1")
    await desks.until(during)

    await desks.down()
    held.set()
    await desks.up()

    await desks.until(*after)


@pytest.mark.parametrize(("method", "during"), [("create", "CREATING"), ("start", "STARTING")])
async def test_a_stop_on_the_way_up_wins(desks, method, during):
    held = desks.engine.hold(method)
    await desks.create()
    await desks.until(during)

    await desks.stop("1")
    held.set()

    await desks.until("STOPPED")
    assert desks.engine.screens == {"1": None}


async def test_a_fault_fails_it_frees_its_slot_and_is_not_tried_again(desks):
    desks.engine.errors["start"] = DesktopError(f"It died.\n{'x' * 9000}\n\x1b[31mNo screens.")
    await desks.create(autostart=True)
    [failed] = await desks.until("FAILED")
    desks.engine.errors.clear()

    await desks.create()
    await desks.tick(3600)

    await desks.until("FAILED", "RUNNING")
    message = failed.state_message
    assert message.startswith("It died.") and message.endswith("x\nNo screens.")
    assert len(message) < 5000


async def test_a_removal_that_fails_says_why_and_is_tried_again(desks):
    await a_line_of(desks, 1)
    desks.engine.errors["delete"] = DesktopError("Its volume is in use.")
    await desks.delete("1")
    await desks.saying("1", "in use")
    desks.engine.errors.clear()

    await desks.tick(BACKOFF.first.seconds)

    await desks.until()
    assert desks.engine.calls["delete"] == 2


async def test_with_the_provider_down_no_state_changes_and_each_says_why(desks):
    before = await a_line_of(desks, 2)
    desks.engine.down = "Start Podman."

    await desks.create()
    await desks.tick()

    found = await desks.until("RUNNING", "QUEUED", "PENDING")
    assert {desktop.state_message for desktop in found} == {"Start Podman."}
    assert (await desks.settings()).provider_problem == "Start Podman."
    await desks.delete("3")
    desks.engine.down = ""
    await desks.tick()
    assert await desks.all() == before


async def test_a_provider_that_lists_but_cannot_act_is_not_hammered(desks):
    desks.engine.errors["create"] = ProviderDown("Pull the image.")
    await desks.create()
    await desks.saying("1", "Pull the image.")
    await desks.tick(1)
    assert desks.engine.calls["create"] == 1

    desks.engine.errors.clear()
    await desks.tick()

    await desks.until("RUNNING")


async def test_after_a_change_of_provider_each_desktop_stays_where_its_home_is(desks):
    await a_line_of(desks, 1)
    desks.engine.down = "Install TigerVNC."
    await desks.create()
    await desks.down()
    desks.engine.down = ""

    await desks.up(provider="container")

    assert [d.provider for d in await desks.until("RUNNING", "QUEUED")] == ["local", "container"]
    await desks.stop("1")
    await desks.until("STOPPED", "RUNNING")
    assert (desks.engine.screens, desks.providers["container"].running) == ({"1": None}, ["2"])


async def test_nothing_starts_while_the_gate_is_closed(desks, host, home, clock):
    async def sample(load_per_core):
        reading = {"cores": 4, "load_per_core": load_per_core, "disk_free_bytes": 100 * GIB}
        reading |= {"memory_total_bytes": 16 * GIB, "memory_available_bytes": 12 * GIB}
        stub = sampler_pb2_grpc.SamplerServiceStub(
            host.link("load", ROLE_MACHINE, "laptop").channel
        )
        await stub.ReportSamples(iter([sampler_pb2.ReportSamplesRequest(reading=reading)]))

    load = await host.start("load", open_load(home, LoadSettings(settle="10s"), clock))
    await desks.up(gated=True, max_running=2)
    await desks.create()
    await desks.saying("1", "laptop has not reported its load yet")
    await sample(9)
    await desks.saying("1", "laptop has gone red (9")
    await sample(0.1)
    await desks.saying("1", "laptop is settling after red")
    clock.advance(10)
    await sample(0.1)
    await desks.until("RUNNING")

    await load.stop()
    clock.advance(60)
    await desks.create()

    await desks.saying("2", "laptop has stopped reporting its load")


async def test_a_pass_lists_once_however_many_desktops_there_are(desks):
    await a_line_of(desks, 20)
    await desks.tick(0)
    await eventually(lambda: desks.clock.sleepers)
    desks.engine.calls.clear()

    desks.clock.advance(PASS_SECONDS)

    await eventually(lambda: desks.engine.calls and desks.clock.sleepers)
    assert desks.engine.calls == {"list_desktops": 1}


async def test_with_no_desktops_there_is_no_timer_and_no_call_to_the_engine(desks):
    await desks.all()

    assert (desks.clock.sleepers, desks.engine.calls) == (0, {})
