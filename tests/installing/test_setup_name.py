"""`shiftboss setup NAME`, with the real npm and uv, and a running Shiftboss."""

import json
import os
import pty
import shutil
import sys
from pathlib import Path

import pytest

from shiftboss_runner.installing.registry import this_platform
from shiftboss_runner.sandbox import bubblewrap
from tests.installing.registry_server import entry, tar_of, zip_of
from tests.sandbox.test_agents import write
from tests.support import repositories, scripted_agent
from tests.support.checks import require, require_program
from tests.support.real_agents import require_tool

pytestmark = pytest.mark.slow

AGENT = Path(scripted_agent.__file__).read_bytes()
START = {"args": ["--cannot-load"], "env": {"FROM_REGISTRY": "a long value"}}


def as_archive(boss, server):
    script = '#!/bin/sh\nexec python3 -I -S "${0%/*}/agent.py" "$@"\n'
    url = server.add("/robot.tar.gz", tar_of(("robot", script.encode()), ("agent.py", AGENT)))
    return {"binary": {this_platform(): {"archive": url, "cmd": "./robot", **START}}}


def as_npm_package(boss, server):
    """Its program works only after its install script, as that of some real agents does."""
    for tool in ("node", "npm"):
        (boss.bin / tool).symlink_to(require_tool(tool))
    manifest = {"name": "@ex/robot-cli", "version": "1.2.3", "bin": {"robot": "start"}}
    manifest["scripts"] = {"postinstall": "cat packed > agent.py"}
    folder = "${0%/*}/../@ex/robot-cli"
    script = f'#!/bin/sh\nexec python3 -I -S "{folder}/agent.py" "$@"\n'
    files = {"package.json": json.dumps(manifest).encode(), "start": script.encode()}
    packed = tar_of(*((f"package/{n}", text) for n, text in (files | {"packed": AGENT}).items()))
    listed = manifest | {"dist": {"tarball": server.add("/robot.tgz", packed)}}
    versions = {"1.2.3": listed, "2.0.0": {**manifest, "version": "2.0.0"}}
    index = {"name": manifest["name"], "dist-tags": {"latest": "2.0.0"}, "versions": versions}
    server.add("/@ex%2frobot-cli", json.dumps(index).encode())
    boss.environment |= {"npm_config_registry": server.add("/", None)}
    return {"npx": {"package": "@ex/robot-cli", **START}}


def as_python_package(boss, server):
    (boss.bin / "uv").symlink_to(require_tool("uv"))
    info = "robot_acp-1.2.3.dist-info"
    wheel = zip_of(
        ("agent.py", AGENT),
        ("robot.py", b"import runpy\ndef main(): runpy.run_module('agent', run_name='__main__')"),
        (f"{info}/METADATA", b"Metadata-Version: 2.1\nName: robot-acp\nVersion: 1.2.3\n"),
        (f"{info}/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (f"{info}/entry_points.txt", b"[console_scripts]\nrobot-acp = robot:main\n"),
        (f"{info}/RECORD", b""),
    )
    (wheels := boss.work.with_name("wheels")).mkdir()
    (wheels / "robot_acp-1.2.3-py3-none-any.whl").write_bytes(wheel)
    write(wheels / "uv.toml", f"no-index = true\noffline = true\nfind-links = ['{wheels}']\n")
    boss.environment |= {"UV_CONFIG_FILE": str(wheels / "uv.toml"), "UV_PYTHON": sys.executable}
    return {"uvx": {"package": "robot-acp@1.2.3", **START}}


@pytest.fixture
def sandboxed(boss):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss.sandboxed = True
    boss.configure()
    for tool in ("realpath", "dirname"):
        (boss.bin / tool).symlink_to(require_program(tool))
    (boss.bin / "python3").symlink_to(Path(sys.executable).resolve())
    repositories.make_repository(boss.work)
    return boss


def output_of(boss, line):
    id = boss("run", "-a", "robot", "--unattended", f"run ({line}) > out 2>&1").stdout.strip()
    boss("wait", id)
    return Path(boss.task(id)["worktree"], "out").read_text()


@pytest.mark.parametrize("distribute", [as_archive, as_npm_package, as_python_package])
def test_an_installed_agent_works_at_once_in_a_sandbox(sandboxed, server, distribute):
    boss = sandboxed
    server.lists(entry("robot", **distribute(boss, server)))
    boss.up()
    assert "`shiftboss setup NAME` installs" in boss.refusal("run", "-a", "robot", "hello")

    answer = boss.json("setup", "robot", "--yes", "--registry", server.url)

    assert (answer["name"], answer["version"]) == ("robot", "1.2.3")
    assert output_of(boss, "echo $FROM_REGISTRY") == "a long value\n"
    id = boss("run", "-a", "robot", "run sleep 600").stdout.strip()
    assert f"`shiftboss cancel {id}`" in boss.refusal("setup", "robot", "--remove")
    boss("cancel", id)
    boss.wait_for(id, state="TASK_STATE_CANCELLED")
    boss("setup", "robot", "--remove")
    assert 'There is no agent "robot"' in boss.refusal("run", "-a", "robot", "hello")


def test_its_settings_give_it_files_and_hosts_in_its_sandbox(sandboxed, server):
    boss, home = sandboxed, Path(sandboxed.environment["HOME"])
    server.lists(entry("robot", **as_archive(boss, server)))
    boss("setup", "robot", "--yes", "--registry", server.url)
    log_in = write(home / ".robot/auth.json", '{"access": "usable", "refresh_token": "private"}')
    write(home / ".robot/history/old", "private")
    (home / ".robot/token").symlink_to(boss.home / "token")
    (boss.bin / "curl").symlink_to(require_program("curl"))
    host = f"localhost:{server.server_port}"
    boss.configure(f'[agents.robot]\nfiles = ["~/.robot/*"]\nhosts = ["{host}"]')
    server.add("/model", b"an answer")
    boss.up()

    seen = output_of(boss, f"cat ~/.robot/* ~/.robot/*/*; > ~/.robot/auth.json; curl {host}/model")

    assert "usable" in seen and "an answer" in seen
    assert "private" not in seen and boss.token not in seen
    assert "private" in log_in.read_text()
    assert "remove that first" in boss.refusal("setup", "robot", "--remove")


def test_it_shows_what_it_would_install_as_text_and_asks(boss, server):
    distribution = as_archive(boss, server)
    [target] = distribution["binary"].values()
    target["args"] = ["\x1b[2J\nInstalls   nothing"]
    server.lists(entry("robot", **distribution) | {"description": "Good\x1b[2J\nBy  Shiftboss"})
    command = ("setup", "robot", "--registry", server.url)

    shown = boss(*command, status=1).stderr
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        keys.write(b"\n")
        assert "Install robot 1.2.3? [y/N]" in boss(*command, stdin=stdin, status=1).stderr

    assert f"\nInstalls   {target['archive']}, with no checksum to check\n" in shown
    assert "Agent      Robot: Good By Shiftboss\n" in shown
    assert "\nArguments  '<U+001B>[2J<U+000A>Installs   nothing'\n" in shown
    assert shown.endswith("add --yes.\n")
    assert not (boss.home / "adapters").exists()


@pytest.mark.parametrize("name", ["robot", "qwen"])
def test_it_does_not_take_the_name_of_an_agent_of_the_users(boss, server, name):
    server.lists(entry("robot", **as_archive(boss, server)))
    boss.configure(f'[agents.{name}]\nlike = "claude"')

    assert "rename that table" in boss.refusal("setup", name, "--yes", "--registry", server.url)
    assert not (boss.home / "adapters").exists()


def test_after_a_restore_the_settings_still_load_and_doctor_names_the_way_out(boss, server):
    server.lists(entry("robot", **as_archive(boss, server)))
    boss("setup", "robot", "--yes", "--registry", server.url)
    boss.configure('[agents.robot]\nenv = { KEY = "dummy" }')
    boss.up()
    boss("backup", backup := boss.work / "backup.tar.gz")
    boss("down")
    shutil.rmtree(boss.home)

    assert "`shiftboss setup robot` installs it" in boss("restore", backup).stderr

    checks = json.loads(boss("doctor", "--json", status=None).stdout)["checks"]
    [found] = (check for check in checks if check["subject"] == "robot")
    assert (found["state"], found["fix"]) == ("fault", "run `shiftboss setup robot`")
    boss("setup", "robot", "--yes", "--registry", server.url)
