"""Watching tasks' events."""

import asyncio

from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind, WatchTasksRequest
from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_scheduler import service
from shiftboss_scheduler.store import events
from tests.support.checks import eventually, refused


async def test_each_event_shows_the_task_as_it_was_then(rig):
    await rig.start(slots=1)
    await rig.create()
    await rig.create()
    await rig.runner.end("1")
    await rig.runner.report("2", "RUNNING")
    await rig.runner.end("2", "FAILED", reason="It broke.")

    story = [
        (TaskEventKind.Name(e.kind)[16:], TaskState.Name(e.task.state)[11:], e.note)
        for e in await rig.events(ids=["2"])
    ]
    assert story == [
        ("CREATED", "QUEUED", ""),
        ("WAITING", "QUEUED", ""),
        ("PLACED", "STARTING", ""),
        ("STARTED", "RUNNING", ""),
        ("ENDED", "FAILED", "It broke."),
    ]


async def test_a_watch_with_no_revision_starts_from_now(rig):
    await rig.start()
    await rig.create()
    watch = rig.api.WatchTasks(WatchTasksRequest())
    assert not (await watch.read()).events
    await rig.create()
    assert {event.task.id for event in (await watch.read()).events} == {"2"}


async def test_reconnecting_after_every_batch_skips_and_repeats_nothing(rig, monkeypatch):
    monkeypatch.setattr(events, "_BATCH_BYTES", 300)
    await rig.start(slots=3)
    creating = asyncio.gather(*(rig.create() for _ in range(20)))
    seen, after = [], 0
    while len(seen) < 40:
        watch = rig.api.WatchTasks(WatchTasksRequest(after_revision=after))
        batch = await watch.read()
        watch.cancel()
        seen, after = seen + [event.revision for event in batch.events], batch.revision
    await creating
    assert seen == list(range(1, 41))


async def test_a_revision_that_is_not_kept_says_to_list_again(rig, clock, monkeypatch):
    monkeypatch.setattr(service, "KEPT_EVENTS", 2)
    await rig.start()
    await rig.create()
    await rig.create()

    async def pruned():
        clock.advance(60)
        watch = rig.api.WatchTasks(WatchTasksRequest(after_revision=1))
        [outcome] = await asyncio.gather(watch.read(), return_exceptions=True)
        watch.cancel()
        return isinstance(outcome, Exception)

    await eventually(pruned)
    for revision in (1, 99):
        with refused("OUT_OF_RANGE", "list the tasks again"):
            await rig.events(after=revision)
    assert [event.revision for event in await rig.events(after=2)] == [3, 4]
