import asyncio
import json

import pytest

from shiftboss_common.errors import OutOfRange
from shiftboss_gateway.events import KEEP_ALIVE_SECONDS
from tests.support.checks import eventually

WATCH = "/v1/plants:watch"


@pytest.fixture
def grow(garden, compiled):
    return lambda revision, text="": garden.script.put_nowait(
        compiled.pb2.Growth(revision=revision, text=text)
    )


async def events(response):
    """Yield each event as its fields. A comment is the field with no name."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
        else:
            yield fields
            fields = {}


def reason(event):
    assert event["event"] == "error"
    assert "id" not in event
    return event["data"]["error"]["details"][0]["reason"]


async def test_each_message_is_one_event_as_it_comes(http, garden, grow):
    text = "a\n\nid: 99\r\u2028\x85"
    grow(0)
    async with http.stream("GET", WATCH) as response:
        stream = events(response)
        assert response.headers["content-type"].startswith("text/event-stream")
        assert await anext(stream) == {"id": "0", "data": {"text": "", "revision": "0"}}
        grow(4, text)
        assert await anext(stream) == {"id": "4", "data": {"text": text, "revision": "4"}}
        garden.script.put_nowait(None)
        assert [event async for event in stream] == []


@pytest.mark.parametrize(
    ("query", "last_id", "expected"),
    [("", "", None), ("", "0", 0), ("?afterRevision=3", "", 3), ("?afterRevision=3", "8", 8)],
)
async def test_last_event_id_says_where_to_resume(http, garden, query, last_id, expected):
    garden.script.put_nowait(None)
    await http.get(WATCH + query, headers={"last-event-id": last_id})

    [(_, request)] = garden.calls
    assert (request.after_revision if request.HasField("after_revision") else None) == expected


async def test_a_failure_before_the_first_message_is_an_http_error(http, garden):
    garden.script.put_nowait(OutOfRange("Too old; list again."))
    too_old = await http.get(WATCH)
    bad_id = await http.get(WATCH, headers={"last-event-id": "x"})

    assert (too_old.status_code, too_old.json()["error"]["status"]) == (400, "OUT_OF_RANGE")
    assert "Last-Event-ID must be a whole number" in bad_id.json()["error"]["message"]


async def test_a_later_failure_is_the_last_event(http, garden, grow):
    grow(1)
    garden.script.put_nowait(OutOfRange("Too slow; list again.", reason="TOO_SLOW"))
    first, last = [event async for event in events(await http.get(WATCH))]
    assert (first["id"], reason(last)) == ("1", "TOO_SLOW")


@pytest.mark.parametrize("stopped", ["service", "gateway"])
async def test_a_stream_says_what_stopped(http, garden, grow, gateway, garden_server, stopped):
    server, expected = {
        "service": (garden_server, "SERVICE_DOWN"),
        "gateway": (gateway, "GATEWAY_STOPPING"),
    }[stopped]
    grow(1)
    async with http.stream("GET", WATCH) as response:
        stream = events(response)
        await anext(stream)
        await server.stop()
        assert [reason(event) async for event in stream] == [expected]
    await eventually(lambda: garden.open_calls == 0)


async def test_a_quiet_stream_is_kept_alive(http, grow, clock):
    grow(1)
    async with http.stream("GET", WATCH) as response:
        stream = events(response)
        await anext(stream)
        await eventually(lambda: clock.sleepers)
        clock.advance(KEEP_ALIVE_SECONDS)
        assert await anext(stream) == {"": "keep-alive"}
        grow(2)
        assert (await anext(stream))["id"] == "2"


@pytest.mark.parametrize(
    ("path", "answered"), [(WATCH, True), (WATCH, False), ("/v1/plants/endless", False)]
)
async def test_a_client_that_leaves_cancels_its_call(send_raw, garden, grow, path, answered):
    reader, writer = await send_raw(f"GET {path}")
    await eventually(lambda: garden.open_calls)
    if answered:
        grow(1)
        await reader.readuntil(b"id: 1")

    writer.close()

    await eventually(lambda: garden.open_calls == 0)


async def test_a_client_that_stops_reading_holds_back_its_stream_and_not_the_stop(
    send_raw, garden, compiled, gateway
):
    megabyte = compiled.pb2.Growth(text="x" * (1 << 20))
    for _ in range(1000):
        garden.script.put_nowait(megabyte)
    reader, _ = await send_raw(f"GET {WATCH}")
    await reader.readuntil(b"data:")

    async def stalled():
        before = garden.script.qsize()
        await asyncio.sleep(0.3)
        return garden.script.qsize() == before

    await eventually(stalled)
    # The few messages that left the queue are in the sockets' buffers and gRPC's window.
    assert garden.script.qsize() > 900
    await gateway.stop()
    await eventually(lambda: garden.open_calls == 0)
