"""Reading the registry's entries, and looking names up in it."""

import pytest

from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_runner.host.profiles import KNOWN
from shiftboss_runner.installing import downloads, registry, table
from shiftboss_runner.installing.releases import Archive, NpmPackage, PythonPackage
from tests.installing.registry_server import entry

HERE = "linux-x86_64"
URL, SUM = "https://example.com/a.tar.gz", "ab" * 32
NPX = {"package": "@ex/a@1.2.3"}


def binary(platform=HERE, **more):
    return {platform: {"archive": URL, "cmd": "./a", **more}}


@pytest.mark.parametrize(
    ("distribution", "source"),
    [
        ({"npx": {"package": "@ex/a@2.0.0-rc.1"}}, NpmPackage("@ex/a", "2.0.0-rc.1")),
        ({"npx": {"package": "a"}}, NpmPackage("a", "1.2.3")),
        ({"npx": {"package": "a@latest"}}, NpmPackage("a", "1.2.3")),
        ({"npx": {"package": "a@^1.0.0"}}, NpmPackage("a", "1.2.3")),
        ({"uvx": {"package": "a-b==0.10.1"}}, PythonPackage("a-b", "0.10.1")),
        ({"uvx": {"package": "a[acp]@0.1.44"}}, PythonPackage("a", "0.1.44", "[acp]")),
        ({"uvx": {"package": "a@latest"}}, PythonPackage("a", "1.2.3")),
        ({"binary": binary()}, Archive(URL, "")),
        ({"binary": binary(sha256=SUM.upper()), "npx": NPX}, Archive(URL, SUM)),
        ({"binary": binary(), "npx": NPX}, NpmPackage("@ex/a", "1.2.3")),
        (
            {"binary": binary("windows-x86_64", sha256=SUM), "npx": NPX},
            NpmPackage("@ex/a", "1.2.3"),
        ),
    ],
)
def test_an_entry_gives_one_exact_version(distribution, source):
    assert registry.release_of(entry("a", **distribution), HERE).source == source


@pytest.mark.parametrize(
    ("distribution", "words"),
    [
        *(
            ({kind: {"package": package}}, "does not name a plain")
            for kind in ("npx", "uvx")
            for package in ("--global", "../a", "me/a", "a@file:..", "a @ " + URL, URL, "a.tgz", "")
        ),
        ({"npx": {**NPX, "env": {"A;b": "c"}}}, "invalid distribution.npx.env"),
        ({"npx": {**NPX, "args": ["a\0"]}}, "invalid distribution.npx.args"),
        ({"binary": binary(sha256="abc")}, "invalid .*sha256"),
        ({"binary": binary(archive="file:///a")}, "invalid .*archive"),
        ({"binary": binary("darwin-aarch64"), "brew": {}}, f"nothing .* on {HERE}"),
    ],
)
def test_an_entry_that_cannot_be_used_says_why(distribution, words):
    with pytest.raises(FailedPrecondition, match=f"{words}.*give its `command`"):
        registry.release_of(entry("a", **distribution), HERE)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("gose", "did you mean goose?"),
        ("droid", "did you mean factory-droid?"),
        ("Mistral", "did you mean vibe?"),
        (
            "shell",
            "use claude, codex, copilot, factory-droid, gemini, goose, opencode, qwen or vibe.",
        ),
    ],
)
def test_an_unknown_name_gets_near_matches(server, name, hint):
    ids = ("goose", "factory-droid", "mistral-vibe", "shell", "../shell")
    server.lists(*(entry(id, npx=NPX) for id in ids), {"id": 7}, None)

    with pytest.raises(NotFound) as refused:
        registry.find(name, server.url)

    assert str(refused.value) == f'The registry has no agent "{name}"; {hint}'


def test_our_own_table_needs_no_registry(server):
    missing = f"{server.url}.gone"

    assert [registry.find(one.name, missing).program for one in KNOWN] == [
        one.command[0] for one in KNOWN
    ]
    assert registry.find("qwen-code", missing) == table.RELEASES["qwen"]
    with pytest.raises(FailedPrecondition, match=r"answered 404.*you can install claude, codex"):
        registry.find("goose", missing)
    with pytest.raises(FailedPrecondition, match=r"not a registry .* not JSON.* line 1"):
        registry.find("goose", server.add("/page", b"<html>"))


def test_a_download_is_bounded_and_follows_only_safe_redirects(server):
    got = bytearray()
    moved = server.add("/moved", server.add("/file", b"12345"))

    downloads.download(moved, got.extend, 5)

    assert got == b"12345"
    with pytest.raises(FailedPrecondition, match="larger than"):
        downloads.download(moved, got.extend, 4)
    with pytest.raises(FailedPrecondition, match="does not use https"):
        downloads.download(server.add("/ftp", moved.replace("http", "ftp")), got.extend, 5)
    assert [downloads.is_safe(f"{scheme}://example.com") for scheme in ("http", "https")] == [
        False,
        True,
    ]
