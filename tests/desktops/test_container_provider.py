"""What only container desktops must do. test_providers.py has the rest."""

import asyncio
import dataclasses
import json
import select
import socket
import tempfile
from pathlib import Path

import docker
import pydantic
import pytest

from shiftboss_common.text.units import MIB
from shiftboss_desktops.providers import container_address, container_engine
from shiftboss_desktops.providers.container import ContainerProvider
from shiftboss_desktops.providers.container_settings import ContainerSettings
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown, Spec
from shiftboss_desktops.providers.guest import layout
from tests.support.checks import PATIENCE_SECONDS
from tests.support.container_engine import BASE_IMAGE, GATEWAY, OTHER_ADDRESSES, SPARE_PACKAGE
from tests.support.screens import in_terminal, xprop

ONE = Spec("1", 640, 480, "k7Qp2xVw")
SANDBOXED = dataclasses.replace(ONE, sandboxed=True)
USER = {"HOME": "/h", "XDG_RUNTIME_DIR": "/r"}


def on_podman(test):
    """The first test to use this builds the image."""
    return pytest.mark.slow(pytest.mark.timeout(900)(test))


@pytest.fixture
async def provider_with(podman, tmp_path):
    yield lambda **changes: ContainerProvider(tmp_path / "desktops", podman.settings(**changes))

    provider = ContainerProvider(tmp_path / "desktops", podman.settings())
    await asyncio.gather(*map(provider.delete, await provider.list_desktops()))


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # Short enough for a socket's path.
        yield Path(folder, "socket")


@pytest.fixture
def no_contexts(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def container_of(podman):
    [container] = podman.client.containers.list(all=True, filters={"label": "shiftboss.desktop=1"})
    return container


@pytest.mark.parametrize(
    ("chosen", "environment", "there", "expected"),
    [
        ("unix:///a", {"DOCKER_HOST": "unix:///b"}, ["/var/run/docker.sock"], "unix:///a"),
        ("", {"DOCKER_HOST": "unix:///b"}, ["/var/run/docker.sock"], "unix:///b"),
        ("", USER, ["/var/run/docker.sock", "/r/docker.sock"], "unix:///var/run/docker.sock"),
        ("", USER, ["/h/.docker/run/docker.sock"], "unix:///h/.docker/run/docker.sock"),
        ("", USER, ["/r/podman/podman.sock"], "unix:///r/podman/podman.sock"),
        ("", {"DOCKER_HOST": ""}, ["/run/podman/podman.sock"], "unix:///run/podman/podman.sock"),
    ],
)
def test_the_engine_is_found(no_contexts, chosen, environment, there, expected):
    assert container_address.find(chosen, environment, lambda path: str(path) in there) == expected


@pytest.mark.parametrize(
    ("environment", "message"),
    [(USER, "install Docker or Podman"), ({"DOCKER_HOST": "ssh://attic"}, "on this machine")],
)
def test_with_no_engine_here_it_says_what_to_do(no_contexts, environment, message):
    with pytest.raises(ProviderDown, match=message):
        container_address.find("", environment, lambda _: False)


@pytest.mark.parametrize(
    "setting",
    [{"engine": "tcp://attic:2375"}, {"image": "a b"}, {"memory": "1MiB"}, {"cpus": 0}],
    ids=str,
)
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(pydantic.ValidationError, match=next(iter(setting))):
        ContainerSettings(**setting)


@pytest.mark.parametrize(
    ("listens", "message"), [(False, "No container engine listens"), (True, "does not answer")]
)
async def test_an_engine_that_is_missing_or_hangs_is_down(
    socket_path, tmp_path, monkeypatch, listens, message
):
    monkeypatch.setattr(container_engine, "ANSWER_SECONDS", 0.1)
    provider = ContainerProvider(tmp_path, ContainerSettings(engine=f"unix://{socket_path}"))

    with socket.socket(socket.AF_UNIX) as engine:
        if listens:
            engine.bind(str(socket_path))
            engine.listen()
        calls = [
            provider.create(ONE),
            provider.start(ONE),
            provider.stop("1"),
            provider.list_desktops(),
        ]
        errors = await asyncio.gather(*calls, provider.delete("2"), return_exceptions=True)

    for error in errors:
        assert isinstance(error, ProviderDown) and message in str(error), repr(error)
        assert str(socket_path) in str(error)


@on_podman
async def test_packages_and_limits_apply_at_the_next_start(provider_with, podman):
    screen = await provider_with().start(ONE)
    assert in_terminal(screen, ONE.password, f"whoami; which {SPARE_PACKAGE}") == "desktop"
    await provider_with().stop("1")

    provider = provider_with(memory="400MiB", cpus=1.5)
    screen = await provider.start(dataclasses.replace(ONE, packages=(SPARE_PACKAGE,)))

    assert in_terminal(screen, ONE.password, f"which {SPARE_PACKAGE}").endswith(SPARE_PACKAGE)
    container = container_of(podman)
    limits = container.attrs["HostConfig"]
    assert (limits["Memory"], limits["NanoCpus"]) == (400 * MIB, 1_500_000_000)
    assert {one["HostIp"] for ports in container.ports.values() for one in ports} == {"127.0.0.1"}
    assert ONE.password not in json.dumps(container.attrs)


def reaches(screen, address, kind=socket.SOCK_STREAM):
    """Return whether the terminal gets through to a new server at an address of the engine's."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, kind) as server:
        server.bind((address, 0))
        if is_tcp := kind == socket.SOCK_STREAM:
            server.listen()
        target = f"/dev/{'tcp' if is_tcp else 'udp'}/{address}/{server.getsockname()[1]}"
        was_sent = in_terminal(screen, ONE.password, f"echo >{target} && echo sent") == "sent"
        return bool(select.select([server], [], [], PATIENCE_SECONDS if was_sent else 0)[0])


@on_podman
@pytest.mark.parametrize("spec", [ONE, SANDBOXED], ids=["no sandbox", "sandboxed"])
async def test_only_without_a_sandbox_does_it_reach_outside(provider_with, podman, spec):
    screen = await provider_with().start(dataclasses.replace(spec, packages=(SPARE_PACKAGE,)))

    found = {
        (address, kind.name): reaches(screen, address, kind)
        for address in (GATEWAY, *OTHER_ADDRESSES)
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    }

    assert found == dict.fromkeys(found, not spec.sandboxed)
    own_port = f"echo >/dev/tcp/localhost/{layout.CONTAINER_X_PORT} && which {SPARE_PACKAGE}"
    assert in_terminal(screen, ONE.password, own_port) == f"/usr/bin/{SPARE_PACKAGE}"


@on_podman
async def test_its_user_cannot_open_the_firewall_and_a_restart_keeps_it(provider_with, podman):
    screen = await provider_with().start(SANDBOXED)

    assert "not permitted" in in_terminal(screen, ONE.password, "/usr/sbin/nft flush ruleset")
    assert not reaches(screen, GATEWAY)

    container_of(podman).stop()
    container_of(podman).start()
    assert not reaches(await provider_with().start(SANDBOXED), GATEWAY)


@on_podman
async def test_one_that_gains_or_loses_its_sandbox_gets_a_new_container(provider_with):
    provider = provider_with()
    assert reaches(await provider.start(ONE), GATEWAY)

    assert not reaches(await provider.start(SANDBOXED), GATEWAY)

    await provider.stop("1")
    assert reaches(await provider.start(ONE), GATEWAY)


@on_podman
async def test_a_sandboxed_one_is_not_given_a_proxys_password(provider_with, tmp_path, monkeypatch):
    proxies = {"proxies": {"default": {"ftpProxy": "http://me:dummy@localhost:1"}}}
    (tmp_path / "config.json").write_text(json.dumps(proxies))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    look = "grep -qs me:dummy /proc/*/environ && echo seen"

    assert in_terminal(await provider_with().start(ONE), ONE.password, look) == "seen"
    assert in_terminal(await provider_with().start(SANDBOXED), ONE.password, look) == ""


@on_podman
@pytest.mark.parametrize(
    ("change", "message"),
    [("rm /usr/sbin/nft", "Add nftables"), ("cp /bin/false /usr/sbin/nft", "module nf_tables")],
    ids=["missing", "failing"],
)
async def test_a_sandboxed_one_does_not_start_without_its_firewall(
    provider_with, podman, change, message
):
    await provider_with().start(ONE)
    assert container_of(podman).exec_run(change).exit_code == 0
    container_of(podman).commit("localhost/unfit", "1")
    provider = provider_with(image="localhost/unfit:1")

    with pytest.raises(DesktopError, match=message):
        await provider.start(SANDBOXED)

    assert await provider.list_desktops() == {"1": None}
    await provider.delete("1")
    podman.client.images.remove("localhost/unfit:1")


@on_podman
async def test_what_is_done_by_hand_shows_and_a_pruned_one_keeps_its_home(provider_with, podman):
    provider = provider_with()
    in_terminal(await provider.start(ONE), ONE.password, "echo kept >note")

    container_of(podman).stop()
    assert await provider.list_desktops() == {"1": None}
    container_of(podman).start()
    assert (await provider.list_desktops())["1"] == (screen := await provider.start(ONE))
    assert xprop(screen, "-root")
    container_of(podman).pause()
    await provider.stop("1")
    container_of(podman).remove()

    assert await provider.list_desktops() == {}
    assert in_terminal(await provider.start(ONE), ONE.password, "cat note") == "kept"
    await provider.delete("1")
    assert podman.client.volumes.list() == []


@on_podman
async def test_what_it_did_not_make_is_left_alone_even_under_its_name(provider_with, podman):
    provider = provider_with()
    await provider.create(ONE)
    name = container_of(podman).name
    await provider.delete("1")
    theirs = [
        podman.client.containers.create(BASE_IMAGE, ["true"], name=name),
        podman.client.volumes.create(name),
    ]

    assert await provider.list_desktops() == {}
    with pytest.raises(DesktopError, match=name):
        await provider.start(ONE)
    await provider.delete("1")

    for thing in theirs:
        thing.reload()
        thing.remove()


@on_podman
async def test_an_image_that_it_built_goes_with_its_last_container(provider_with, podman, tmp_path):
    def names():
        return {tag for image in podman.client.images.list() for tag in image.tags}

    await (other := ContainerProvider(tmp_path / "other", podman.settings())).create(ONE)
    await other.delete("1")
    podman.client.images.get(BASE_IMAGE).tag("localhost/base", "old")
    before, earlier = names(), provider_with(base_image="localhost/base:old")
    await earlier.create(ONE)
    await earlier.create(dataclasses.replace(ONE, id="2"))
    [old] = names() - before

    await provider_with().start(ONE)
    assert old in names()
    await provider_with(base_image="localhost/base:next").delete("2")

    assert names() == before


@on_podman
async def test_a_listing_is_one_call(provider_with, monkeypatch):
    provider = provider_with()
    await provider.start(ONE)
    await provider.create(dataclasses.replace(ONE, id="2"))
    sent, send = [], docker.APIClient.send
    monkeypatch.setattr(
        docker.APIClient,
        "send",
        lambda *given, **named: sent.append(given) or send(*given, **named),
    )

    assert len(await provider.list_desktops()) == 2
    assert len(sent) == 1


@on_podman
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"image": "localhost/missing:1"}, "no image localhost/missing:1. Pull or build it"),
        ({"image": BASE_IMAGE}, "python3"),
        ({"base_image": "scratch"}, "could not be built on scratch. Its log ends"),
    ],
    ids=["missing", "unfit", "unbuildable"],
)
async def test_an_image_that_will_not_do_is_a_fault(provider_with, setting, message):
    with pytest.raises(DesktopError, match=message):
        await provider_with(**setting).start(ONE)
