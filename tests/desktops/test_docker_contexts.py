import contextlib
import hashlib
import json
import os

import pytest

from shiftboss_desktops.providers import container_address
from shiftboss_desktops.providers.container_engine import Engine
from shiftboss_desktops.providers.contract import ProviderDown

USUAL = "unix:///var/run/docker.sock"
HOSTS = {
    "colima": "unix:///Users/me/.colima/default/docker.sock",
    "other": "unix:///other.sock",
    "attic": "ssh://attic",
}


class FakeClient(contextlib.AbstractContextManager):
    api_version = "1.41"

    def __init__(self, address, version, timeout):
        self.address = address

    def __exit__(self, *error):
        pass


def write_config(folder, current):
    """Write a context as `docker context create` and `docker context use` do."""
    for name, host in HOSTS.items():
        meta = folder / "contexts" / "meta" / hashlib.sha256(name.encode()).hexdigest()
        meta.mkdir(parents=True)
        endpoints = {"docker": {"Host": host, "SkipTLSVerify": False}}
        described = {"Name": name, "Metadata": {}, "Endpoints": endpoints}
        (meta / "meta.json").write_text(json.dumps(described))
    (folder / "config.json").write_text(json.dumps({"currentContext": current}))


@pytest.fixture
def find(tmp_path, monkeypatch):
    write_config(tmp_path / ".docker", "colima")
    write_config(tmp_path / "elsewhere", "other")
    monkeypatch.chdir(tmp_path)

    def find(variables, there=True):
        unset = dict.fromkeys(("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"), "")
        for name, value in {"HOME": str(tmp_path), **unset, **variables}.items():
            monkeypatch.setenv(name, value)
        return container_address.find("", os.environ, lambda _: there)

    return find


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, HOSTS["colima"]),
        ({"DOCKER_CONTEXT": "other"}, HOSTS["other"]),
        ({"DOCKER_CONFIG": "elsewhere"}, HOSTS["other"]),
        ({"DOCKER_CONTEXT": "other", "DOCKER_HOST": "unix:///b"}, "unix:///b"),
        ({"DOCKER_CONTEXT": "default"}, USUAL),
        ({"DOCKER_CONTEXT": "attic"}, USUAL),
    ],
    ids=str,
)
def test_the_current_context_names_the_engine(find, variables, expected):
    assert find(variables) == expected


def test_a_missing_context_is_named(find):
    with pytest.raises(ProviderDown, match=r'no context "gone".*docker context use'):
        find({"DOCKER_CONTEXT": "gone"})


def test_a_damaged_context_is_named(find, tmp_path):
    for meta in tmp_path.glob(".docker/contexts/meta/*/meta.json"):
        meta.write_text("{")

    with pytest.raises(ProviderDown, match=r"cannot be read.*colima"):
        find({})


async def test_a_change_of_context_does_not_part_a_server_from_its_desktops(find, monkeypatch):
    monkeypatch.setattr("docker.APIClient", FakeClient)
    engine = Engine("")
    assert find({}) == await engine.quick_call(lambda api: api.address) == HOSTS["colima"]

    assert find({"DOCKER_CONTEXT": "other"}) == HOSTS["other"]

    assert await engine.quick_call(lambda api: api.address) == HOSTS["colima"]
