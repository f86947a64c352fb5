"""Installing an archive from a registry on loopback."""

import hashlib
import subprocess
from tarfile import FIFOTYPE, LNKTYPE, SYMTYPE

import pytest

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.host import installed
from shiftboss_runner.host.profiles import Agents
from shiftboss_runner.installing import archives, installation, registry
from tests.installing.registry_server import entry, tar_of, zip_of

SCRIPT = b'#!/bin/sh\nprintf "%s|" "$WORD" "$@"\n'
PACKED = [("lib/real", SCRIPT), ("bin/a", SYMTYPE, "../lib/real")]


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "home")).create()
    return home


@pytest.fixture
def install(server, home):
    def install(file, content, **target):
        url = server.add(f"/{file}", content)
        target = {"archive": url, "cmd": "./bin/a", **target}
        release = registry.release_of(entry("robot", binary={"here": target}), "here")
        return installation.install(home, release, {})

    return install


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.tar.gz", tar_of(*PACKED)),
        ("a.tbz2", tar_of(PACKED[0], ("bin/a", LNKTYPE, "lib/real"), compression="bz2")),
        ("a.zip?download=1", zip_of(*PACKED)),
        ("a-linux-x64", SCRIPT),
    ],
    ids=["links", "hard links", "zip", "raw"],
)
def test_each_kind_of_archive_gives_an_agent_that_starts(home, install, file, content):
    agents = Agents(home, {})
    sha256 = hashlib.sha256(content).hexdigest()
    given = {"args": ["acp", "$(id) 'b'"], "env": {"WORD": "`id` $HOME"}}

    record = install(file, content, sha256=sha256, **given)

    _, command = agents.resolve("robot", "")
    assert subprocess.check_output(command, env={}) == b"`id` $HOME|acp|$(id) 'b'|"
    assert subprocess.check_output(command, env={"WORD": "mine"}).startswith(b"mine|")
    assert record.program.stat().st_mode & 0o7777 == 0o755


def test_the_registry_chooses_nothing_that_the_sandbox_shows(home, install):
    install("a", SCRIPT, args=["claude-agent-acp", "/srv"], env={"PYTHONPATH": "/srv"})

    profile, command = Agents(home, {}).resolve("robot", "")

    assert (profile.expected_like, command[1:], "PYTHONPATH" in profile.env) == ("", [], False)


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([("../../../../../../escaped", b"x")], "outside it"),
        ([("{outside}/escaped", b"x")], "outside it"),
        ([("out", SYMTYPE, "{outside}"), ("out/escaped", b"x")], "cannot be unpacked"),
        ([("out", SYMTYPE, "{outside}"), ("out/escaped", SYMTYPE, ".")], "cannot be unpacked"),
        ([("here", SYMTYPE, "."), ("up", SYMTYPE, "here/..")], "a link to outside it"),
        ([("loop", SYMTYPE, "loop")], "cannot be unpacked"),
        ([("big", bytes(2000))], "unpacks to more than"),
        ([(str(number), b"") for number in range(9)], "more than 10 entries"),
    ],
)
def test_an_archive_writes_nothing_outside_its_folder(
    tmp_path, home, install, monkeypatch, pack, members, words
):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    monkeypatch.setattr(archives, "MAX_ENTRIES", 10)
    filled = [[p.format(outside=tmp_path) if isinstance(p, str) else p for p in m] for m in members]

    with pytest.raises(FailedPrecondition, match=words):
        install("a.zip" if pack is zip_of else "a.tgz", pack(*PACKED, *filled))

    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert not list(installation.folder_of(home, "robot").iterdir())
    assert not installed.read(home)


@pytest.mark.parametrize(
    ("content", "target", "words"),
    [
        (tar_of(*PACKED), {"sha256": "0" * 64}, "not the registry's"),
        (tar_of(*PACKED), {"cmd": "/bin/sh"}, "outside it"),
        (tar_of(*PACKED), {"cmd": "b"}, "lacks its program b"),
        (tar_of(*PACKED)[:60], {}, "cannot be unpacked"),
        (tar_of(*PACKED)[:-8] + bytes(8), {}, "CRC check failed"),
        (tar_of(*PACKED, compression="xz")[:-8] + bytes(8), {}, "cannot be unpacked"),
        (tar_of(("bin/a", LNKTYPE, "/bin/sh")), {}, "cannot be unpacked"),
        (tar_of(("pipe", FIFOTYPE, "")), {}, "a device or a pipe"),
    ],
    ids=["checksum", "absolute", "no program", "cut", "gzip", "xz", "hard link", "pipe"],
)
def test_a_failed_update_leaves_the_installed_version(home, install, content, target, words):
    before = install("a", SCRIPT)

    with pytest.raises(FailedPrecondition, match=words):
        install("a.tgz", content, **target)

    assert installed.read(home) == {"robot": before}
    assert before.program.read_bytes() == SCRIPT


def test_a_page_is_not_taken_for_a_program(install):
    with pytest.raises(FailedPrecondition, match="nor a program"):
        install("a-linux-x64", b"<html>Please sign in.</html>")


def test_what_a_killed_installation_left_is_removed_by_the_next(home, install):
    for name in ("robot", "other"):
        (installation.folder_of(home, name) / "1.0.0-part").mkdir(parents=True)

    record = install("a", SCRIPT)

    assert list(home.path.glob("adapters/agents/*/*")) == [record.start.parent]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("qwen", "run `'{}'` and then /auth"),
        ("codex", "run `'{}' cli login`"),
        ("robot", "log in with `'{}'`"),
    ],
)
def test_the_way_to_log_in_names_the_installed_program(home, name, advice):
    (program := home.path / "a program").touch()
    installed.write(home, name, installed.Installed("1.2.3", program, program))

    assert Agents(home, {}).profiles[name].how_to_log_in == advice.format(program)


def test_an_update_keeps_only_the_version_before(home, install):
    records = [install("a", SCRIPT) for _ in range(3)]

    assert [record.start.exists() for record in records] == [False, True, True]
    installation.remove(home, "robot")
    assert "robot" not in Agents(home, {}).profiles
    assert not installation.folder_of(home, "robot").exists()
