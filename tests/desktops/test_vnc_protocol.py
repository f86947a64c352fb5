"""The parts of VNC and of the tools that need no desktop."""

import asyncio
import io
import random
import socket
import struct
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shiftboss_common.errors import InvalidArgument, Unauthenticated, Unavailable
from shiftboss_desktops.tools import keys
from shiftboss_desktops.tools.view import View
from shiftboss_desktops.vnc import handshake
from shiftboss_desktops.vnc.screenshots import fitted, screenshot
from shiftboss_desktops.vnc.view_only import next_view_only_message
from shiftboss_desktops.vnc.wire import Reader


async def stream(chunks):
    for chunk in chunks:
        yield chunk


async def let_through(chunks):
    client, passed = Reader(stream(chunks)), []
    try:
        while True:
            passed.append(await next_view_only_message(client))
    except EOFError:
        return passed


def fixed(start, size):
    return st.binary(min_size=size, max_size=size).map(lambda rest: bytes(start) + rest)


def counted(layout, kind, unit=1, sign=1):
    return st.integers(0, 9).flatmap(
        lambda count: fixed(struct.pack(layout, kind, sign * count), count * unit)
    )


HARMLESS = st.one_of(
    fixed([0], 19),
    counted("!BxH", 2, unit=4),
    fixed([3], 9),
    fixed([150], 9),
    counted("!B7xB", 248),
)
HARMFUL = st.one_of(
    fixed([4], 7),
    fixed([5], 5),
    counted("!B3xi", 6),
    counted("!B3xi", 6, sign=-1),
    fixed([250], 3),
    counted("!B5xBx", 251, unit=16),
    fixed([255, 0], 10),
)


@given(
    st.lists(st.tuples(HARMLESS, st.just(True)) | st.tuples(HARMFUL, st.just(False))),
    st.lists(st.integers(0, 200)),
)
def test_a_viewer_gets_through_only_what_is_harmless_however_it_is_split(messages, cuts):
    data, cuts = b"".join(message for message, _ in messages), sorted(cuts)
    chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

    passed = asyncio.run(let_through(chunks))

    assert passed == [message for message, harmless in messages if harmless]


@pytest.mark.parametrize("message", [b"\x07", b"\xfd\0\0\0", b"\xff\x01\0\0"])
async def test_an_unknown_message_ends_a_viewers_session(message):
    with pytest.raises(InvalidArgument, match=f"unknown type {message[0]};"):
        await let_through([message])


async def test_a_viewer_cannot_agree_on_longer_pointer_messages():
    asked = struct.pack("!BxH3i", 2, 3, 7, -316, 0)
    assert await let_through([asked]) == [struct.pack("!BxH2i", 2, 2, 7, 0)]


async def test_a_viewers_huge_clipboard_is_not_held():
    megabyte, request = bytes(1 << 20), b"\3" + bytes(9)
    tracemalloc.start()
    try:
        passed = await let_through([struct.pack("!B3xi", 6, 64 << 20), *[megabyte] * 64, request])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (passed, peak < 8 << 20) == ([request], True)


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        (b"RFB 003.008\n\1\0", b"\1\1\0\0\0\0"),
        (b"RFB 003.007\n\1\0", b"\1\1"),
        (b"RFB 003.003\n\0", b"\0\0\0\1"),
        (b"RFB 003.889\n\0", b"\0\0\0\1"),
    ],
)
async def test_each_version_is_greeted_in_its_own_way(said, answer):
    client = Reader(stream([said, b"rest"]))
    assert b"".join([data async for data in handshake.greet(client)]) == b"RFB 003.008\n" + answer
    assert await client.some() == b"rest"


@pytest.mark.parametrize(
    ("said", "password", "error"),
    [
        (b"GET / HTTP/1.1\r\n", "", InvalidArgument),
        (b"RFB 003.008\n\1\1", "secret", InvalidArgument),
        (b"RFB 003.008\n\2" + bytes(17), "secret", Unauthenticated),
        (b"RFB 003.003\n" + bytes(17), "secret", Unauthenticated),
    ],
)
async def test_a_client_that_strays_is_turned_away(said, password, error):
    with pytest.raises(error):
        async for _ in handshake.greet(Reader(stream([said])), password):
            pass


async def test_a_port_with_no_desktop_is_explained():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="takes no connection"):
            await screenshot(held.getsockname()[1], "secret", 0)


def test_a_picture_that_does_not_compress_is_shrunk_to_fit_a_message():
    noise = Image.frombytes("RGB", (1600, 1000), random.Random(1).randbytes(1600 * 1000 * 3))

    shot = fitted(noise, 0)

    assert 1 << 20 < len(shot.png) <= 3 << 20
    assert Image.open(io.BytesIO(shot.png)).size == (shot.width, shot.height)
    assert shot.width / shot.height == pytest.approx(1.6, abs=0.01)


@pytest.mark.parametrize(
    ("text", "keysyms"),
    [
        ("Return", [0xFF0D]),
        ("Page_Down", [0xFF56]),
        ("F12", [0xFFC9]),
        ("A", [ord("A")]),
        ("Ctrl+C", [0xFFE3, ord("c")]),
        ("Control_L + shift + t", [0xFFE3, 0xFFE1, ord("T")]),
        ("+", [ord("+")]),
        ("ctrl++", [0xFFE3, ord("+")]),
    ],
)
def test_keys_go_by_the_names_that_models_use(text, keysyms):
    assert keys.chord(text) == keysyms


@given(st.integers(320, 7680), st.integers(200, 4320))
def test_the_corners_of_an_agents_picture_are_those_of_the_screen(width, height):
    view = View(width, height)
    across, down = view.size

    left, top = view.on_screen(0, 0)
    right, bottom = view.on_screen(across - 1, down - 1)

    assert max(across, down) <= 1568 and across * down <= 1_150_000
    assert 0 <= left <= 3 and 0 <= top <= 3
    assert width - 4 <= right < width and height - 4 <= bottom < height
