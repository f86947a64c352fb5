"""Shiftboss as a user gets it: installed outside the checkout, or through `make run`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
import pytest

from shiftboss_common.processes import signals
from tests.support import installing, scripted_agent
from tests.support.checks import PATIENCE_SECONDS, require, require_program, wait_until
from tests.support.installing import as_git_url, as_wheel, copy_working_tree
from tests.support.instance import Instance, is_gone
from tests.support.real_agents import ADD, hits, require_tool
from tests.support.repositories import ISOLATED, git, make_repository

pytestmark = pytest.mark.timeout(900)

PARTS = ("access", "load", "desktops", "scheduler", "chat", "gateway", "runner")
NOBODY = 65534
MOCK_SCRIPT = "WRITE: made.txt hello\nRUN: echo answer-$((6 * 7))"
STAND_IN_SCRIPT = "edit made.txt hello\\n\nrun echo answer-$((6 * 7))\nusage 10 5 15"
# Most modules are loaded only by the command that needs them. A deprecation warning fails the test,
# since it announces a future break.
IMPORT_EVERYTHING = """
import importlib, importlib.metadata, warnings
warnings.filterwarnings("error", category=DeprecationWarning, module="shiftboss")
for file in importlib.metadata.files("shiftboss"):
    if file.suffix == ".py" and file.stem != "__main__" and file.parent.name != "alembic":
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return as_wheel(tmp_path_factory.mktemp("build"))


@pytest.fixture(scope="module")
def unpinned(wheel, tmp_path_factory):
    """With the newest dependencies that the wheel allows, as `pipx install` picks them."""
    return installing.install(wheel, tmp_path_factory.mktemp("venv"))


@contextlib.contextmanager
def instance(folder, program):
    boss = Instance(folder, program)
    boss.environment |= ISOLATED
    make_repository(boss.work, {".shiftboss.toml": 'check = "test -e made.txt"'})
    with contextlib.closing(boss):
        yield boss
    assert "Traceback" not in boss.logs(), boss.logs()


def start_apart(boss):
    for part in PARTS:
        port = [] if part == "runner" else ["--port", 0]
        process = boss.background("serve", part, *port, "--json", stdout=subprocess.PIPE)
        assert process.stdout.readline(), f"the {part} did not start"
    assert len(set(boss.endpoints["pids"].values())) == len(PARTS)


def whole_journey(boss, agent="codex", *, script=MOCK_SCRIPT, start=Instance.up):
    """Take an agent's task through to its merge, and exercise what else uses a dependency."""
    boss("doctor")
    start(boss)

    id = boss("run", "-a", agent, script).stdout.strip()
    boss("wait", id)
    task = boss.task(id)
    assert int(task["usage"]["outputTokens"]) > 0 and task["checkResult"]["passed"]
    assert "+hello" in boss("diff", id).stdout
    boss("merge", id)
    assert (boss.work / "made.txt").read_text() == "hello\n"
    (hit,) = hits(boss, "answer-42")
    assert hit["conversationId"] == task["conversationId"]

    with boss.http() as http:
        # Descriptions and templates are data files, which a wheel could leave out.
        assert "Cancels a task" in http.get("/openapi.json").text
        assert "shiftboss open" in http.get("/login").text
        assert "shiftboss_tasks" in http.get("/metrics").text
        task = http.post("/v1/tasks", json={"agent": "shell", "prompt": "echo http-$((3 + 4))"})
        boss("wait", task.json()["id"])
        (hit,) = wait_until(lambda: http.get("/v1/search?query=http-7").json()["hits"])
        assert hit["conversationId"] == task.json()["conversationId"]
    boss("backup", boss.work.parent / "backup.tar.gz")


def import_everything(program):
    installing.run(program.with_name("python"), "-I", "-c", IMPORT_EVERYTHING)


def test_the_wheel_with_no_pins_takes_an_agents_task_to_its_merge(unpinned, tmp_path):
    import_everything(unpinned)
    with instance(tmp_path, unpinned) as boss:
        ADD["codex"](boss)

        whole_journey(boss)

        assert git(boss.work, "show", "main:made.txt") == "hello"


@pytest.mark.slow
def test_so_it_does_with_claude_and_the_services_apart(unpinned, tmp_path):
    with instance(tmp_path, unpinned) as boss:
        ADD["claude"](boss)

        whole_journey(boss, "claude", start=start_apart)


@pytest.mark.slow
def test_so_it_does_from_git_on_the_newest_python(tmp_path):
    python = require_tool("newest-python")
    program = installing.install(as_git_url(tmp_path / "build"), tmp_path / "venv", python)
    import_everything(program)
    with instance(tmp_path, program) as boss:
        ADD["codex"](boss)

        whole_journey(boss)


@pytest.mark.slow
def test_so_it_does_with_the_lowest_versions_that_are_allowed(wheel, tmp_path):
    program = installing.install(wheel, tmp_path / "venv", lowest=True)
    import_everything(program)
    with instance(tmp_path, program) as boss:
        ADD["codex"](boss)
        (boss.bin / "git").unlink()
        (boss.bin / "git").symlink_to(require_tool("oldest-git"))
        (boss.bin / "libsqlite3.so.0").symlink_to(require_tool("oldest-sqlite"))
        boss.environment["LD_LIBRARY_PATH"] = str(boss.bin)

        whole_journey(boss)

        said = boss("doctor").stdout
        assert "version 2.38" in said and "version 3.36" in said


@pytest.mark.slow
def test_so_it_does_for_a_user_other_than_root(wheel):
    require(os.geteuid() == 0, "root, to become another user")
    # Only root can enter pytest's folders, and perhaps the checkout and the Python that runs it.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = installing.install(wheel, folder / "venv", "/usr/bin/python3")
        (folder / "agent.py").write_text(Path(scripted_agent.__file__).read_text())
        command = json.dumps([str(program.with_name("python")), str(folder / "agent.py")])
        with instance(folder, program) as boss:
            boss.configure(f"[agents.scripted]\ncommand = {command}")
            ids = (f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
            boss.launch_through([require_program("setpriv"), *ids])
            installing.run("chown", "-R", f"{NOBODY}:{NOBODY}", folder)

            whole_journey(boss, "scripted", script=STAND_IN_SCRIPT)

            assert (boss.work / "made.txt").stat().st_uid == NOBODY


@pytest.mark.slow
@pytest.mark.parametrize(
    "platform", ["x86_64-apple-darwin", "aarch64-apple-darwin", "aarch64-manylinux_2_28"]
)
def test_other_platforms_get_every_dependency_as_a_wheel(platform):
    resolve = [*installing.UV, "pip", "compile", installing.ROOT / "pyproject.toml", "--quiet"]
    resolve += ["--extra=kubernetes", "--no-header", "--no-annotate"]
    resolve += [f"--python-platform={platform}", "--python-version=3.13"]

    assert installing.run(*resolve) == installing.run(*resolve, "--only-binary=:all:")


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
            signals.send_to_group(make.pid, signal.SIGINT)
            make.communicate(timeout=PATIENCE_SECONDS)
    assert all(map(is_gone, endpoints["pids"].values()))
    return printed


@pytest.mark.slow
def test_make_run_works_in_a_fresh_checkout_and_again_with_its_port_taken(tmp_path):
    checkout = copy_working_tree(tmp_path / "a checkout")

    found = take_the_tour(checkout).partition("$ shiftboss find")[2]
    assert "rpc WatchTasks" in found

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Taken already, which serves as well.
            stack.enter_context(socket.create_server(("127.0.0.1", 7420)))
        assert "Task 6 succeeded" in take_the_tour(checkout)
