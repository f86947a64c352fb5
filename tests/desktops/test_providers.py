"""What every provider must do, checked on real desktops."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import struct
import uuid

import psutil
import pytest
from PIL import Image

from shiftboss_common.processes import signals
from shiftboss_desktops.providers.container import ContainerProvider
from shiftboss_desktops.providers.contract import DesktopError, Spec
from shiftboss_desktops.providers.local import LocalProvider
from tests.support.checks import require_program, wait_until
from tests.support.screens import in_terminal, vncdo, xprop

PASSWORD = "k7Qp2xVw"
ONE = Spec("1", 800, 600, PASSWORD)
# The first container test builds the image.
CONTAINER = pytest.param(
    "container", marks=[pytest.mark.slow, pytest.mark.serial, pytest.mark.timeout(900)]
)


@pytest.fixture(params=["local", CONTAINER])
def podman_or_none(request):
    if request.param == "container":
        return request.getfixturevalue("podman")
    require_program("Xtigervnc")
    return None


@pytest.fixture
async def provider_of(podman_or_none, tmp_path):
    """Makes a provider for the home of this name, as a server that has just started would."""
    made = []

    def make(home):
        if podman_or_none:
            made.append(ContainerProvider(tmp_path / home, podman_or_none.settings()))
        else:
            made.append(LocalProvider(tmp_path / home))
        return made[-1]

    yield make

    for provider in made:
        await asyncio.gather(*map(provider.delete, await provider.list_desktops()))


@pytest.fixture
def provider(provider_of):
    return provider_of("a home's desktops")


def picture(screen, path, password=PASSWORD):
    done = vncdo(screen.vnc_port, password, "capture", path)
    assert done.returncode == 0, done.stderr
    with Image.open(path) as image:
        return image.convert("RGB")


def running(word):
    """Return the live processes that have this word in an argument."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if word in " ".join(process.info["cmdline"] or ())]


def log_in_wrongly(port):
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as replies:
        link.sendall(replies.read(12))
        assert replies.read(2) == b"\1\2", "a password is the one way in"
        link.sendall(b"\2")
        link.sendall(replies.read(16))
        assert struct.unpack(">I", replies.read(4)) == (1,)


async def test_every_step_of_a_desktops_life_may_be_repeated(provider):
    assert await provider.list_desktops() == {}
    for _ in range(2):
        await provider.create(ONE)
        assert await provider.list_desktops() == {"1": None}

    screen, again = await asyncio.gather(provider.start(ONE), provider.start(ONE))
    await provider.create(ONE)
    assert await provider.list_desktops() == {"1": screen} == {"1": again}

    for _ in range(2):
        await provider.stop("1")
        assert await provider.list_desktops() == {"1": None}
    for step in (provider.delete, provider.delete, provider.stop):
        await step("1")
        assert await provider.list_desktops() == {}


async def test_a_vnc_client_types_into_the_terminal_and_sees_the_screen_change(provider, tmp_path):
    screen = await provider.start(ONE)
    before = picture(screen, tmp_path / "before.png")
    assert before.size == (800, 600)
    assert before.getpixel((5, 5)) == (0x2B, 0x3A, 0x4A) != before.getpixel((300, 300))

    turn_red = r"printf '\033]11;#ff0000\007'"
    vncdo(screen.vnc_port, PASSWORD, "type", turn_red, "key", "enter")

    wait_until(lambda: picture(screen, tmp_path / "after.png").getpixel((300, 300)) == (255, 0, 0))


async def test_nobody_gets_in_without_the_keys_and_trying_locks_nobody_out(provider, tmp_path):
    screen = await provider.start(ONE)

    refused = vncdo(screen.vnc_port, "a guess", "capture", tmp_path / "stolen.png")
    for _ in range(20):
        log_in_wrongly(screen.vnc_port)

    assert refused.returncode and "Authentication fail" in refused.stderr
    assert not (tmp_path / "stolen.png").exists()
    assert picture(screen, tmp_path / "seen.png").size == (800, 600)
    assert "_OPENBOX_PID" in xprop(screen, "-root")
    assert xprop(dataclasses.replace(screen, xauthority=os.devnull), "-root") == ""


async def test_it_listens_on_loopback_only_and_shows_no_secret(provider, monkeypatch):
    monkeypatch.setenv("API_KEY", "the server's own")
    password = uuid.uuid4().hex[:8]
    screen = await provider.start(dataclasses.replace(ONE, password=password))

    listening = [
        link for link in psutil.net_connections("tcp") if link.status == psutil.CONN_LISTEN
    ]
    addresses = {link.laddr.ip for link in listening if link.laddr.port == screen.vnc_port}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1"}
    assert running(password) == []
    assert in_terminal(screen, password, f"env | grep -c -e API_KEY -e {password}") == "0"


@pytest.mark.slow
async def test_a_stop_ends_every_program_and_keeps_the_home_for_a_changed_start(provider, tmp_path):
    screen = await provider.start(ONE)
    nap = f"9999.{uuid.uuid4().int}"
    detach = f"""env -i setsid -f sh -c "trap '' TERM HUP; sleep {nap}" >/dev/null 2>&1"""
    assert in_terminal(screen, PASSWORD, f"echo kept >note; {detach}") == ""
    wait_until(lambda: running(nap))

    await provider.stop("1")

    assert running(nap) == []
    assert xprop(screen, "-root") == ""
    screen = await provider.start(Spec("1", 640, 480, "another1"))
    assert picture(screen, tmp_path / "smaller.png", "another1").size == (640, 480)
    assert in_terminal(screen, "another1", "cat ~/note") == "kept"

    await provider.delete("1")
    assert in_terminal(await provider.start(ONE), PASSWORD, "ls") == ""


async def test_the_next_server_adopts_it_and_another_home_cannot_touch_it(provider_of):
    ours, theirs = await asyncio.gather(*(provider_of(home).start(ONE) for home in "ab"))
    assert ours.vnc_port != theirs.vnc_port and ours.display != theirs.display

    await provider_of("b").delete("1")

    assert await provider_of("b").list_desktops() == {}
    assert await provider_of("a").list_desktops() == {"1": ours}
    assert await provider_of("a").start(ONE) == ours
    assert xprop(ours, "-root")


@pytest.mark.slow
async def test_ten_starts_at_once_get_a_screen_each(provider):
    specs = [Spec(str(number), 320, 240, PASSWORD) for number in range(10)]

    screens = await asyncio.gather(*map(provider.start, specs))

    assert len({screen.vnc_port for screen in screens}) == 10
    assert all(xprop(screen, "-root") for screen in screens)
    assert await provider.list_desktops() == {
        str(number): one for number, one in enumerate(screens)
    }


async def test_a_port_that_was_taken_while_it_was_stopped_is_stepped_over(provider):
    before = await provider.start(ONE)
    await provider.stop("1")

    def take():
        with contextlib.suppress(OSError):  # Another test's desktop may have it for a while.
            return socket.create_server(("127.0.0.1", before.vnc_port))

    with wait_until(take):
        after = await provider.start(ONE)

    assert after.vnc_port != before.vnc_port
    log_in_wrongly(after.vnc_port)


async def test_one_whose_x_server_is_killed_is_stopped_and_starts_again(provider):
    width = 700 + os.getpid() % 1000  # Tells this X server from those of other tests.
    spec = Spec("1", width, 333, PASSWORD)
    screen = await provider.start(spec)
    [server] = running(f"-geometry {width}x333")

    signals.send(server, signal.SIGKILL)

    while await provider.list_desktops() != {"1": None}:
        await asyncio.sleep(0.05)
    assert xprop(screen, "-root") == ""
    assert xprop(await provider.start(spec), "-root")


async def test_one_that_dies_while_starting_fails_with_the_end_of_its_log(provider):
    with pytest.raises(DesktopError, match=r"(?s)while it was starting.*Xtigervnc ended with"):
        await provider.start(dataclasses.replace(ONE, width=-1))

    assert await provider.list_desktops() == {"1": None}
    assert xprop(await provider.start(ONE), "-root")


@pytest.mark.parametrize("package", ["no-such-package", "xter.", "--version", "$(exit) xterm"])
async def test_a_package_that_cannot_be_had_is_named(provider, package):
    with pytest.raises(DesktopError) as fault:
        await provider.start(dataclasses.replace(ONE, packages=("xterm", package)))

    assert package in str(fault.value)
    assert await provider.list_desktops() == {"1": None}


@pytest.mark.parametrize("id", ["", "..", "../1", "1/home", "-1", "1\n"])
async def test_an_id_that_could_name_another_path_is_refused(provider, id):
    with pytest.raises(DesktopError, match="not a desktop's id"):
        await provider.delete(id)
