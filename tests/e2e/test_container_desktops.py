"""The journeys of desktops, in containers of a real Podman."""

import asyncio
import json
import select
import socket

import pytest

from shiftboss_desktops.providers.container import ContainerProvider
from shiftboss_desktops.providers.contract import Spec
from tests.e2e.test_desktops import (
    LIMIT_OF_TWO,
    five_in_line_across_a_crash,
    once,
    removing_desktops,
)
from tests.support import scripted_agent
from tests.support.checks import require_program, wait_until
from tests.support.container_engine import BASE_IMAGE, OTHER_ADDRESSES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def configure(boss, address):
    boss.configure(
        f'{LIMIT_OF_TWO}provider = "container"\n'
        f'[desktops.container]\nengine = "{address}"\nbase_image = "{BASE_IMAGE}"\n'
        f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
    )


@pytest.fixture
def engine(podman, tmp_path):
    """An engine with the image already built, since a build can outlast a test's timeouts."""
    provider = ContainerProvider(tmp_path / "first use", podman.settings())
    asyncio.run(provider.create(Spec("1", 640, 480, "unused")))
    asyncio.run(provider.delete("1"))
    return podman


@pytest.fixture
def contained(engine, boss):
    (boss.bin / "xprop").symlink_to(require_program("xprop"))
    configure(boss, engine.address)
    with removing_desktops(boss.up()):
        yield boss
    assert engine.client.containers.list(all=True) == engine.client.volumes.list() == []


def test_two_of_five_run_and_the_rest_start_in_order_across_a_crash(contained):
    five_in_line_across_a_crash(contained)


def test_a_command_on_this_machine_reaches_the_containers_screen(contained):
    id = contained.shell("xprop -root _NET_SUPPORTING_WM_CHECK", "--desktop")

    contained("wait", id)

    assert "window id" in contained("logs", id).stdout
    once(contained)


@pytest.fixture
def server(engine):
    """A server on the engine's machine."""
    with socket.create_server((OTHER_ADDRESSES[0], 0)) as listener:
        yield listener


@pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["as the user", "in a sandbox"])
def test_an_agent_types_into_a_terminal_that_a_sandbox_cuts_off(contained, engine, server, flags):
    address, port = server.getsockname()
    line = f"echo >/dev/tcp/{address}/{port}; touch typed"
    script = [
        "run xprop -root _NET_SUPPORTING_WM_CHECK >manager",
        f"call type {json.dumps({'text': line})}",
        'call key {"key": "enter"}',
        f"wait {contained.work / 'seen'}",
    ]
    id = contained("run", "-a", "scripted", "--desktop", *flags, "\n".join(script)).stdout.strip()
    once(contained, "RUNNING")
    [container] = engine.client.containers.list()

    wait_until(lambda: container.exec_run(["ls", "/home/desktop/typed"]).exit_code == 0)

    assert bool(select.select([server], [], [], 0)[0]) == (not flags)
    (contained.work / "seen").touch()
    contained("wait", id)
    assert "window id" in (contained.work / "manager").read_text()


def test_while_the_engine_is_away_nothing_changes_and_it_says_what_to_start(engine, boss):
    link = engine.socket.with_name("link")
    link.symlink_to(engine.socket)
    configure(boss, f"unix://{link}")
    with removing_desktops(boss.up()):
        boss("desktop", "create", "web")
        once(boss, "RUNNING")

        link.unlink()
        wait_until(lambda: "Start Docker, or Podman" in once(boss, "RUNNING")[0]["stateMessage"])

        link.symlink_to(engine.socket)
        wait_until(lambda: not once(boss, "RUNNING")[0]["stateMessage"])
