"""Bookings that are learned, and what happens when memory runs short all the same."""

import pytest

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss_common.text.units import GIB, MIB

SHORT = {"memory_available_bytes": 300 * MIB}


async def calm(rig, **options):
    await rig.start(gated=True, slots=20, **options)
    await rig.sample()


async def booking_of(rig, **fields):
    task = await rig.until((await rig.create(**fields)).id, "STARTING")
    await rig.runner.end(task.id, "STOPPED")
    return task.placement_note.rpartition(", ")[2]


async def teach(rig, peak, end="SUCCEEDED", **fields):
    await rig.runner.end((await rig.create(**fields)).id, end, peak_memory_bytes=peak)


@pytest.mark.parametrize(
    ("peak", "fields", "expected"),
    [
        (100 * MIB, {"prompt": "job --shard 17"}, "104 MiB booked (learned)."),
        (100 * MIB, {"prompt": "job --all"}, "512 MiB booked (default)."),
        (2 * GIB, {"prompt": "job --all"}, "2 GiB booked (learned)."),
        (2 * GIB, {"prompt": "other"}, "512 MiB booked (default)."),
        (2 * GIB, {"prompt": "job --shard 2", "directory": "/b"}, "512 MiB booked (default)."),
        (2 * GIB, {"prompt": "job --shard 2", "memory_bytes": GIB}, "1 GiB booked (declared)."),
        (
            2 * GIB,
            {"prompt": "job --shard 2", "memory_limit_bytes": GIB},
            "1 GiB booked (learned).",
        ),
        (2 * GIB, {"agent": "codex", "access": task_pb2.ACCESS_FULL}, "768 MiB booked (default)."),
    ],
)
async def test_a_task_is_booked_at_what_its_like_peaked_at(rig, peak, fields, expected):
    await calm(rig)
    await teach(rig, peak, prompt="job --shard 1")
    assert await booking_of(rig, **fields) == expected


async def test_a_run_cut_short_can_raise_a_booking_but_not_lower_it(rig):
    await calm(rig, settings={"default_memory": {"shell": "1GiB"}})
    await teach(rig, MIB, "FAILED")
    assert await booking_of(rig) == "1 GiB booked (default)."
    await teach(rig, 3 * GIB, "FAILED")
    assert await booking_of(rig) == "3 GiB booked (learned)."


async def test_what_one_run_teaches_books_the_queue_anew(rig):
    await calm(rig, settings={"default_memory": {"shell": "8GiB"}})
    for _ in range(5):
        await rig.create()
    waiting = await rig.until("2", "NO_MEMORY")
    assert (
        waiting.wait_reason == "it books 8 GiB of memory (default), and laptop has 2.4 GiB to spare"
    )

    await rig.runner.end("1", peak_memory_bytes=3 * GIB)

    assert await rig.states() == ["SUCCEEDED", *["STARTING"] * 3, "QUEUED"]


async def test_a_family_is_booked_anew_but_for_those_with_peaks_of_their_own(rig):
    await rig.start(gated=True, slots=1)
    await rig.sample()
    await teach(rig, GIB, prompt="job known")
    await rig.create(prompt="job large")
    waiting = ["job known", "job this", "job that", "other"]
    ids = [(await rig.create(prompt=prompt)).id for prompt in waiting]

    await rig.runner.end("2", peak_memory_bytes=3 * GIB)

    booked = []
    for id in ids:
        booked.append((await rig.until(id, "STARTING")).placement_note.rpartition(", ")[2])
        await rig.runner.end(id)
    assert [note.partition(" booked")[0] for note in booked] == [
        "1 GiB",
        "3 GiB",
        "3 GiB",
        "512 MiB",
    ]


async def test_an_agent_is_evicted_and_comes_back_once_the_machine_has_settled(rig, clock):
    await calm(rig)
    for _ in range(2):
        await rig.create(agent="codex", access=task_pb2.ACCESS_FULL)
    await rig.until("2", "STARTING")

    await rig.sample(**SHORT)
    await rig.runner.desired("2", "PAUSE_AT_ONCE")
    await rig.runner.end("2", "SUSPENDED")

    assert await rig.states() == ["STARTING", "PAUSED"]
    assert len(rig.runner.orders) == 1
    assert (await rig.get("2")).pause.actor == pause_pb2.ACTOR_SCHEDULER
    [note] = [event.note for event in await rig.events() if event.note]
    assert note.startswith("Paused by the scheduler for 2m: laptop is short of memory")

    for _ in range(3):
        clock.advance(40)
        await rig.sample()
    await rig.until("2", "STARTING")


async def test_a_growing_command_is_frozen_and_thaws_when_nothing_else_runs(rig):
    await calm(rig)
    await rig.create()
    await rig.until((await rig.create()).id, "STARTING")
    loads = [{"task": "1", "memory_bytes": GIB, "memory_growth_bytes": GIB}, {"task": "2"}]

    await rig.sample(**SHORT, tasks=loads)
    await rig.runner.freeze("1", "PAUSE_AT_ONCE")
    await rig.until("1", "PAUSED")
    await rig.create(priority=task_pb2.PRIORITY_URGENT)
    await rig.runner.end("2")

    assert await rig.states() == ["RUNNING", "SUCCEEDED", "QUEUED"]
    assert "nothing else runs" in (await rig.events(ids=["1"]))[-1].note
