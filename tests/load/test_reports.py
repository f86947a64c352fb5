"""Watching, paging and the history."""

import asyncio
from datetime import timedelta

import grpc

from shiftboss.load.v1.load_pb2 import LEVEL_RED, TaskLoad
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_load.service import MIGRATIONS
from shiftboss_load.tables import Base
from tests.load.figures import figures
from tests.support.checks import assert_migrations_match, eventually, refused

HOUR, DAY = 3600, 86_400


def loads(response):
    return [reading.load_per_core for reading in response.readings]


async def pages(fetch):
    found = [await fetch()]
    while found[-1].next_page_token:
        found.append(await fetch(page_token=found[-1].next_page_token))
    return found


async def history_becomes(load, expected):
    async def matches():
        return loads(await load.history()) == expected

    await eventually(matches)


def test_migrations_match_the_tables(tmp_path):
    assert_migrations_match(Base.metadata, MIGRATIONS, tmp_path)


async def test_a_watch_answers_at_once_even_with_nothing_to_say(load):
    for watch in (load.watch(), load.watch(0)):
        first = await watch.read()
        assert (loads(first), first.revision) == ([], 0)


async def test_a_watch_resumes_with_no_gap_and_no_repeat(load):
    sent = [n / 100 for n in range(60)]
    sending = asyncio.create_task(load.send(*map(figures, sent[:40])))
    seen, revision = [], 0
    while len(seen) < len(sent):
        if len(seen) == 40:
            await sending
            await load.restart()
            await load.send(*map(figures, sent[40:]))
        watch = load.watch(revision)
        message = await watch.read()
        watch.cancel()
        seen, revision = seen + loads(message), message.revision
    assert seen == sent


async def test_a_revision_that_cannot_be_resumed_from_is_refused(load, clock):
    await load.send_every(1, 0.1, 0.2, 0.3)
    with refused("OUT_OF_RANGE", "not from this server", "without after_revision"):
        await load.watch(4).read()
    with refused("INVALID_ARGUMENT", "negative"):
        await load.watch(-1).read()

    clock.advance(HOUR)
    await load.restart()

    async def first_is_gone():
        watch = load.watch(0)
        try:
            await watch.read()
        except grpc.RpcError as error:
            return error
        watch.cancel()
        return None

    error = await eventually(first_is_gone)
    assert (error.code().name, "no longer kept" in error.details()) == ("OUT_OF_RANGE", True)
    assert loads(await load.watch(2).read())[0] == 0.3


async def test_large_readings_are_split_to_fit_the_message_limit(load):
    large = figures(tasks=[TaskLoad(task="😀" * 200)] * 1100)
    names = [f"m{n}" for n in range(9)]
    for name in reversed(names):
        await load.send(large, machine=name)
    await load.send(*[large] * 8, machine="m0")

    listed = await pages(load.listed)
    assert [reading.machine for page in listed for reading in page.readings] == names
    assert len(listed[0].readings[0].tasks) == 1000
    assert sum(len(page.readings) for page in await pages(lambda **r: load.history("m0", **r))) == 9

    # A client that is disconnected after the snapshot's first part still receives every machine.
    first = await load.watch().read()
    heard = [reading.machine for reading in first.readings]
    assert len(heard) < len(names)
    async for message in load.watch(first.revision):
        heard += [reading.machine for reading in message.readings]
        if message.revision == listed[0].revision:
            break
    assert heard == names[::-1] + ["m0"] * 8


async def test_every_page_of_a_list_has_the_revision_of_the_first(load):
    for name in "ab":
        await load.send(figures(), machine=name)
    first = await load.listed(page_size=1)
    await load.send(figures(0.9), machine="a")
    second = await load.listed(page_token=first.next_page_token)
    assert loads(await load.watch(second.revision).read()) == [0.9]


async def test_history_pages_within_its_times(load, clock):
    start = clock.now()
    await load.send_every(1, 0.1, 0.2)
    await load.send_every(0, 0.3, 0.4)
    await load.send_every(1, 0.5, 0.6)
    await load.send(figures(0.9), machine="attic")
    span = {
        "start_time": to_timestamp(start + timedelta(seconds=2)),
        "end_time": to_timestamp(start + timedelta(seconds=4)),
    }
    found = await pages(lambda **request: load.history(page_size=2, **span, **request))
    assert [loads(page) for page in found] == [[0.2, 0.3], [0.4, 0.5]]

    with refused("INVALID_ARGUMENT", "page_token"):
        await load.history("attic", page_token=found[0].next_page_token)
    with refused("INVALID_ARGUMENT", "before start_time"):
        await load.history(start_time=span["end_time"], end_time=span["start_time"])
    with refused("NOT_FOUND", 'did you mean "laptop"'):
        await load.history("lapto")


async def test_history_thins_with_age_and_keeps_the_worst_readings(load, clock):
    start = clock.now()
    await load.send_every(20, 0.1, 0.2, 0.3, 3.4, 0.5, 0.6, 0.7)
    clock.advance(HOUR + 60)
    await load.send(figures(0.8), figures(0.9))
    await load.restart()
    await history_becomes(load, [0.1, 3.4, 0.6, 0.8, 0.9])

    clock.advance(DAY)
    await load.restart()
    await history_becomes(load, [3.4, 0.8])
    worst = (await load.history()).readings[0]
    assert worst.level == LEVEL_RED
    assert from_timestamp(worst.create_time) == start + timedelta(seconds=80)

    clock.advance(6 * DAY - HOUR / 2)
    await load.restart()
    await history_becomes(load, [0.8])


async def test_a_running_service_forgets_old_alerts_and_machines_long_gone(load, clock):
    await load.restart(alert_after="0", keep_history="1d")
    await load.send(figures(3.4), machine="gone")
    await load.send_every(1, 3.4, 0.5)
    assert len((await load.alerts()).alerts) == 2
    await load.send_every(DAY / 2, 0.5, 0.5)

    async def forgotten():
        clock.advance(10)
        names = [reading.machine for reading in (await load.listed()).readings]
        return names == ["laptop"] and not (await load.alerts()).alerts

    await eventually(forgotten)
