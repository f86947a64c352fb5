"""All that a person does from a laptop which has joined a server, and is logged in to it."""

import contextlib
import json
from pathlib import Path

import pytest

from shiftboss_desktops.providers.guest import layout
from tests.chat.importing.histories import talk
from tests.e2e.test_attach import Terminal
from tests.e2e.test_desktops import removing_desktops
from tests.e2e.test_mcp import connected
from tests.support import fleet, scripted_agent
from tests.support.checks import require_program, wait_until
from tests.support.instance import Instance
from tests.support.real_agents import add_codex, hits, model_requests
from tests.support.repositories import ISOLATED, make_repository

pytestmark = pytest.mark.slow
ON_THE_SERVER = ("--worktree", "--machine", "laptop")  # As every `Instance` is named at first.


@pytest.fixture
def air(boss, tmp_path):
    with contextlib.closing(Instance(tmp_path / "air")) as air:
        for instance in (boss, air):
            instance.environment |= ISOLATED
            instance.configure(f"[agents.claude]\ncommand = {json.dumps(scripted_agent.command())}")
        make_repository(air.work)
        yield air


@pytest.fixture
def joined(boss, air):
    fleet.listen(boss)
    return fleet.join(boss, air, "air")


@pytest.mark.usefixtures("joined")
def test_its_histories_are_imported_and_its_tools_move_an_agent(boss, air, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(talk("a needle"))
    air("import", tmp_path / "a.jsonl")
    assert hits(boss, "a needle")

    air("drain", "laptop")
    with connected(air) as tools:
        id = tools.start("unless go edit half done\nunless go wait never", agent="claude")
        [half] = wait_until(lambda: list(air.home.glob(f"worktrees/*/{id}/half")))
        half.with_name("go").touch()
        air("undrain", "laptop")
        assert "goes to laptop" in tools("move_task", task=id, machine="laptop")
    air("wait", id)

    assert air.task(id)["machine"] == "laptop"
    worktree = Path(air.task(id)["worktree"])
    worktree.rename(tmp_path / "out of sight")  # As it is from a machine with its own disk.
    with Terminal(air, id) as terminal:
        terminal.expect("ran on laptop")
    (tmp_path / "out of sight").rename(worktree)
    air("merge", id)
    assert (air.work / "half").read_text() == "done"


def machine_after_restart(boss, *options):
    boss("orchestrator", "stop")
    wait_until(lambda: not boss("orchestrator", "start", *options, status=None).returncode)
    return boss.json("orchestrator", "show")["originMachine"]


@pytest.mark.usefixtures("joined")
def test_an_orchestrator_and_its_tasks_work_in_its_directory(boss, air):
    task = {"title": "Look", "prompt": "cat README", "agent": "shell"}
    message = f"call start_task {json.dumps(task)}"

    air("orchestrator", "start", "-a", "claude", "--access", "full", message)

    wait_until(lambda: "hello" in air("logs", 2, status=None).stdout)
    assert (air.task(1)["machine"], air.task(2)["machine"]) == ("air", "air")
    assert "another machine" in boss.refusal("orchestrator", "set", "--directory", ".")
    assert machine_after_restart(boss) == "air"
    assert machine_after_restart(boss, "--directory", ".") == ""
    boss("orchestrator", "send", "run touch here")
    wait_until((boss.work / "here").exists)


@pytest.mark.usefixtures("joined")
def test_what_a_task_queues_elsewhere_keeps_its_workspace_and_comes_home_with_it(boss, air):
    (boss.bin / "shiftboss").symlink_to(boss.program)
    air("workspace", "create", "parser")
    air("project", "set", "--workspace", "parser")
    child = "shiftboss run -a shell --worktree 'echo made >child'"

    parent = air.shell(
        f"id=$({child}) && shiftboss wait $id && shiftboss merge $id", *ON_THE_SERVER
    )
    air("wait", parent)
    air("merge", parent)

    assert (air.work / "child").read_text() == "made\n"
    assert air.task(2)["workspace"] == "parser"


def test_it_has_the_use_of_the_servers_desktops(boss, air):
    for name in (layout.X_SERVERS[0], "openbox", "xterm", "xprop"):
        (boss.bin / name).symlink_to(require_program(name))
    fleet.listen(boss)
    fleet.join(boss, air, "air")
    run = ("run", "-a", "shell", "--desktop", "true")

    with removing_desktops(boss):
        assert "cannot leave air" in air.refusal(*run)
        assert "pinned to air" in air.refusal(*run, "--worktree", "--machine", "air")
        air("wait", air.shell("xprop -root", "--desktop", "--worktree"))
        air("desktop", "create", "qa")
        wait_until(lambda: not air("desktop", "screenshot", "qa", status=None).returncode)

    assert (air.work / "qa.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_log_in_it_is_told_how_to_get_one(boss, air):
    fleet.listen(boss)
    fleet.join(boss, air, "air", login=False)

    assert "`shiftboss invite --role owner`" in air.refusal("run", "-a", "shell", "true")

    air("login", fleet.invite(boss, "--role", "owner"))
    id = air.shell("cat README")
    air("wait", id)
    assert air.task(id)["machine"] == "air"


def test_a_real_agent_is_moved_with_its_uncommitted_work(boss, air):
    for instance in (boss, air):
        add_codex(instance)
    fleet.listen(boss)
    fleet.join(boss, air, "air")
    prompt = "RUN: test -e half || { echo begun >half; sleep 300; }"
    id = air("run", "-a", "codex", "--access", "full", "--machine", "air", prompt).stdout.strip()
    wait_until(lambda: list(air.home.glob(f"worktrees/*/{id}/half")))

    air("move", id, "laptop")
    air("wait", id)
    air("merge", id)

    assert (air.work / "half").read_text() == "begun\n"
    assert "moved to another machine" in json.dumps(model_requests(boss))
