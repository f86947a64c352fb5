"""Shiftboss as a user gets it: installed outside the checkout, or through `make run`."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.checks import PATIENCE_SECONDS, require_program, wait_until
from tests.support.instance import Instance, is_gone
from tests.support.real_agents import add_codex, edit_and_find, hits

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
PARTS = ("access", "load", "desktops", "scheduler", "chat", "gateway", "runner")


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def copy_working_tree(target):
    """Copy what a commit of everything would hold, so that uncommitted changes are tested."""
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(require_program("git"), *listing, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def as_wheel(source):
    wheels = source.with_name("wheels")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, source)
    (wheel,) = wheels.iterdir()
    return wheel


def as_git_url(source):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(source.parent)}
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Everything"]):
        run("git", *author, *step, cwd=source, env=environment)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module", params=[as_wheel, as_git_url], ids=["wheel", "git"])
def program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    source, venv = copy_working_tree(folder / "source"), folder / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "-c", ROOT / "constraints.txt", request.param(source))
    shutil.rmtree(source)  # Nothing may lean on it.
    return venv / "bin/shiftboss"


@pytest.fixture
def installed(program, tmp_path):
    boss = Instance(tmp_path, program)
    yield boss
    boss.close()
    assert "Traceback" not in boss.logs(), boss.logs()


def start_apart(boss):
    for part in PARTS:
        port = [] if part == "runner" else ["--port", 0]
        process = boss.background("serve", part, *port, "--json", stdout=subprocess.PIPE)
        assert process.stdout.readline(), f"the {part} did not start"
    assert len(set(boss.endpoints["pids"].values())) == len(PARTS)


@pytest.mark.parametrize("start", [Instance.up, start_apart], ids=["together", "apart"])
def test_an_install_does_the_whole_journey(installed, start):
    boss = installed
    add_codex(boss)
    start(boss)

    boss("wait", boss.shell("echo shell-$((2 + 3))"))
    assert len(hits(boss, "shell-5")) == 1
    edit_and_find(boss, "codex")

    auth = {"Authorization": f"Bearer {boss.token}"}
    with httpx2.Client(
        base_url=boss.endpoints["http"], headers=auth, timeout=PATIENCE_SECONDS, trust_env=False
    ) as http:
        # Descriptions come from a data file, which a wheel could leave out.
        assert "Cancels a task" in http.get("/openapi.json").text
        task = http.post("/v1/tasks", json={"agent": "shell", "prompt": "echo http-$((3 + 4))"})
        boss("wait", task.json()["id"])
        (hit,) = wait_until(lambda: http.get("/v1/search?query=http-7").json()["hits"])
        assert hit["conversationId"] == task.json()["conversationId"]


def take_the_tour(checkout):
    """Run `make run` until it says that it stays up, press Ctrl-C, and return what it printed."""
    command = [require_program("make"), "run", f"PYTHON={Path(sys.executable).resolve()}"]
    printed = ""
    with subprocess.Popen(
        command,
        cwd=checkout,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as make:
        try:
            while "Ctrl-C stops it." not in printed:
                printed += (line := make.stdout.readline())
                assert line, printed
            endpoints = json.loads((checkout / ".home/endpoints.json").read_text())
            assert f"Shiftboss is up at {endpoints['http']}" in printed
            assert httpx2.get(f"{endpoints['http']}/healthz", trust_env=False).is_success
        finally:
            os.killpg(make.pid, signal.SIGINT)
            make.communicate(timeout=PATIENCE_SECONDS)
    assert all(map(is_gone, endpoints["pids"].values()))
    return printed


def test_make_run_works_in_a_fresh_checkout_and_again_with_its_port_taken(tmp_path):
    checkout = copy_working_tree(tmp_path / "a checkout")

    found = take_the_tour(checkout).partition("$ shiftboss find")[2]
    assert "rpc WatchTasks" in found

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Taken already, which serves as well.
            stack.enter_context(socket.create_server(("127.0.0.1", 7420)))
        assert "Task 6 succeeded" in take_the_tour(checkout)
