"""`path`, `exec` and previews of a sandboxed task, with the real commands."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from shiftboss_common.processes import signals
from tests.e2e.test_attach import Terminal
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.repositories import ISOLATED, files_at, make_repository

pytestmark = pytest.mark.slow
SERVE = "python3 -m http.server --bind 127.0.0.1 $SHIFTBOSS_PORT"


@pytest.fixture
def boss(sandboxing_boss):
    boss = sandboxing_boss
    boss.environment |= ISOLATED
    boss.environment["PATH"] += f"{os.pathsep}{Path(sys.executable).resolve().parent}"
    settings = f"preview = 'cat $HOME/private >leak; {SERVE}'"
    make_repository(boss.work, {".shiftboss.toml": settings, "tracked": "1\n"})
    Path(boss.environment["HOME"], "private").write_text("mine\n")
    boss.up()("run", "-a", "scripted", "--env", "NAME=given", "edit index page")
    boss("wait", 1)
    return boss


def fetch(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/{path}") as response:
            return response.read().decode()
    except OSError:
        return None


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_command_has_the_tasks_place_and_what_it_builds_is_not_merged(boss):
    script = "pwd; echo $NAME; cat; echo >built; cat ~/private; exit 7"

    done = boss("exec", 1, "--", "sh", "-c", script, input="typed\n", status=7)

    assert done.stdout == f"{boss('path', 1).stdout}given\ntyped\n"
    assert "It made built" in done.stderr
    assert boss("exec", 1, "--no-sandbox", "--", "sh", "-c", "cat ~/private").stdout == "mine\n"
    assert "not found" in boss("exec", 1, "--", "nonesuch", status=127).stderr
    assert "It changed tracked" in boss("exec", 1, "--", "sh", "-c", "echo 2 >tracked").stderr
    boss("exec", 1, "--", "git", "checkout", "tracked")
    boss("merge", 1)
    assert files_at(boss.work, "main") == {".shiftboss.toml", "tracked", "index"}
    wait_until(lambda: "its work is on main" in boss("path", 1, status=None).stderr)


def test_a_command_is_reachable_on_its_port_and_holds_the_task(boss):
    script = f"echo $SHIFTBOSS_PORT; exec {SERVE}"
    process = boss.background("exec", "1", "--", "sh", "-c", script, stdout=subprocess.PIPE)
    with process.stdout:
        port = int(process.stdout.readline())
        wait_until(lambda: fetch(port, "index") == "page")
        for command in (["archive"], ["merge"], ["delete", "--yes"], ["exec"]):
            assert "over" in boss(*command, 1, status=1).stderr

        signals.send(psutil.Process(process.pid), signal.SIGINT)

        assert process.wait(PATIENCE_SECONDS) == 130
    assert is_closed(port)
    boss("archive", 1)


def test_ctrl_c_in_a_shell_ends_only_what_that_runs(boss):
    boss.environment["PS1"] = "ready>"
    with Terminal(boss, "1", command="exec") as terminal:
        terminal.expect("ready>")
        terminal.type("sh -c 'echo $NAME-$((1 + 1)); exec sleep 600'\n", "given-2")
        terminal.type("\x03", "ready>")
        terminal.type("exit 3\n", "exit 3")
        assert terminal.status() == 3


def test_a_preview_is_confined_and_does_not_outlast_a_crash(boss):
    port = boss.json("open", 1, "--preview")["preview"]["port"]
    assert (fetch(port, "index"), fetch(port, "leak")) == ("page", "")
    assert f"http://localhost:{port}/ on laptop" in boss("show", 1).stdout
    assert "Stopping the preview" in boss("exec", 1, "--", "true").stderr
    assert boss("open", 1, "--preview", "--no-browser").stdout == f"http://localhost:{port}/\n"
    servers = [p for p in psutil.process_iter() if is_server(p, port)]

    boss.crash("runner")

    wait_until(lambda: boss.task(1)["preview"]["state"] == "PREVIEW_STATE_STOPPED")
    assert servers and not any(server.is_running() for server in servers)


def is_server(process, port):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[-1:] == [str(port)]
