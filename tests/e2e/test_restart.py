"""`shiftboss restart`, with tasks running and with the code changed on disk."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path

import psutil
import pytest

from shiftboss_common.processes import signals
from tests.support import fleet, scripted_agent
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import Instance, free_ports
from tests.support.real_agents import add_codex, model_requests

ROOT = Path(__file__).parents[2]
RUNNING = "TASK_STATE_RUNNING"
SCRIPTED = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
BOTH = {"restarted": ["server", "runner"], "started": [], "waitingForTasks": []}
WORK = "say working\nwait go\nsay done"


def at_work(boss, script=WORK):
    id = boss("run", "-a", "scripted", "--access", "full", script).stdout.strip()
    boss.wait_for(id, state=RUNNING)
    return id


def prompts(boss, id):
    memory = Path(boss.environment["HOME"], ".scripted-agent", boss.task(id)["agentConversationId"])
    return [json.loads(line) for line in memory.read_text().splitlines()]


def run_counts(boss, *ids):
    """Wait until the tasks have succeeded."""
    return {task["id"]: task["runCount"] for task in boss.json("wait", *ids)["tasks"]}


def starts(boss, name):
    return (boss.home / "logs" / f"{name}.log").read_text().count(f"serving process={name}")


def begin_restart(boss):
    """Return the command once it waits for the runner, and what it says of that."""
    restart = boss.background("restart", stderr=subprocess.PIPE)
    return restart, next(line for line in restart.stderr if "Restarted the server" not in line)


def finish(restart, status=0):
    said = restart.communicate(timeout=PATIENCE_SECONDS)[1]
    assert restart.returncode == status, said
    return said


@pytest.mark.slow
def test_the_server_restarts_at_once_and_the_runner_after_the_turn(boss):
    boss.configure(SCRIPTED)
    before = boss.up().endpoints
    agent, command = at_work(boss), boss.held("job")
    boss("send", agent, "say more")
    boss.wait_for(command, state=RUNNING)

    restart, waiting = begin_restart(boss)

    assert f"waits for task {agent} to end its turn" in waiting and "--now" in waiting
    assert (starts(boss, "server"), starts(boss, "runner")) == (2, 1)
    (boss.work / "go").touch()
    assert finish(restart).endswith("Restarted the runner.\n")
    assert (starts(boss, "runner"), boss.endpoints) == (2, before)
    boss.release("job")
    assert run_counts(boss, agent, command) == {agent: 2, command: 1}
    assert prompts(boss, agent) == [WORK, "say more"]


def test_a_home_that_is_down_is_not_started(boss):
    assert "start it with `shiftboss up -d`" in boss.refusal("restart")
    assert not boss.processes()


@pytest.mark.slow
def test_detach_leaves_the_runner_waiting_and_now_breaks_the_turn_off(boss):
    boss.configure(SCRIPTED)
    agent = at_work(boss.up())

    answer = boss.json("restart", "-d")

    assert answer == {"restarted": ["server"], "started": [], "waitingForTasks": [agent]}
    late = boss.shell("true")
    assert "restarts first" in boss.task(late)["waitReason"]
    assert boss.json("restart", "-d") == answer
    assert boss.json("restart", "--now") == BOTH
    boss("wait", agent, late)
    assert "You were interrupted" in prompts(boss, agent)[1]


@pytest.mark.slow
def test_down_ends_a_restart_that_waits(boss):
    boss.configure(SCRIPTED)
    at_work(boss.up())
    restart, _ = begin_restart(boss)

    boss("down", "--force")

    assert "ended before it had restarted" in finish(restart, status=1)
    wait_until(lambda: not boss.processes())


@pytest.mark.slow
@pytest.mark.parametrize("hiding", ["", "env -u SHIFTBOSS_RUN_ID "])
def test_an_agent_can_restart_its_own_runner(boss, hiding):
    boss.configure(SCRIPTED)
    agent = at_work(boss.up(), f"run {hiding}{boss.program} restart --json >answer\nwait go")
    (boss.work / "go").touch()

    assert run_counts(boss, agent) == {agent: 1}

    assert json.loads((boss.work / "answer").read_text())["waitingForTasks"] == [agent]
    wait_until(lambda: starts(boss, "runner") == 2)
    boss("wait", boss.shell(f"{boss.program} restart"))
    assert (starts(boss, "server"), starts(boss, "runner")) == (3, 3)


@pytest.mark.slow
@pytest.mark.timeout(360)
def test_what_would_keep_it_from_starting_is_found_before_anything_stops(boss):
    boss.configure("[server]\nport = 0\nhttp_port = 0\n")
    boss("up", "-d")

    def refusal(text):
        boss.configure(text)
        line = boss.refusal("restart")
        assert "The server goes on as it was." in line
        return line

    assert "config.toml" in refusal("[server\n")
    assert "there is no setting server.prot" in refusal("[server]\nprot = 1\n")
    certificate = 'listen = "127.0.0.2:0"\ntls_certificate = "no.crt"\ntls_key = "no.key"'
    assert "no.crt" in refusal(f"[server]\n{certificate}\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port} is in use" in refusal(f"[server]\nhttp_port = {port}\n")
    with contextlib.closing(sqlite3.connect(boss.home / "load.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '29990101T0000_later'")
    assert "newer Shiftboss" in refusal("")

    assert (starts(boss, "server"), starts(boss, "runner")) == (1, 1)
    boss("wait", boss.shell("true"))


@pytest.mark.slow
def test_a_runner_goes_on_if_config_toml_was_broken_while_it_waited(boss):
    boss.configure(SCRIPTED)
    agent = at_work(boss.up())
    boss("send", agent, "say more")
    restart, _ = begin_restart(boss)

    boss.configure("[oops")
    (boss.work / "go").touch()

    assert "The runner goes on as it was." in finish(restart, status=1)
    boss("wait", agent)
    assert (prompts(boss, agent), starts(boss, "runner")) == ([WORK, "say more"], 1)


@pytest.mark.slow
def test_ports_stay_unless_config_toml_names_others_and_what_is_missing_starts(boss):
    boss.configure("[server]\nport = 0\nhttp_port = 0\n")
    before = boss.json("up", "-d")

    boss.kill("runner")
    assert boss.json("restart") == BOTH | {"restarted": ["server"], "started": ["runner"]}
    assert (boss.endpoints["grpc"], boss.endpoints["http"]) == (before["grpc"], before["http"])

    boss.kill("server")
    assert boss.json("restart") == BOTH | {"restarted": ["runner"], "started": ["server"]}

    [port] = free_ports(1)
    boss.configure(f"[server]\nport = 0\nhttp_port = {port}\n", machine="max_running = 3")
    assert boss.json("restart") == BOTH
    assert boss.endpoints["grpc"] == before["grpc"]
    assert boss.endpoints["http"] == f"http://localhost:{port}"
    assert fleet.machines(boss)["laptop"]["maxRunning"] == 3


@pytest.mark.slow
def test_a_foreground_up_stays_in_its_terminal_and_a_service_apart_stays_apart(boss):
    boss.serve("chat")
    ports = ("--port", 0, "--http-port", 0)
    up = boss.background("up", *ports, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert up.stdout.readline() == "Shiftboss is up.\n"
    before = boss.endpoints

    assert boss.json("restart")["restarted"] == ["chat", "server", "runner"]

    after = boss.endpoints
    assert (after["pids"], after["grpc"]) == (before["pids"], before["grpc"])
    assert list(after["services"]) == ["chat"] and starts(boss, "chat") == 2
    id = boss.shell("echo hel''lo")
    assert "hello" in boss("logs", "-f", id).stdout
    boss("wait", id)
    signals.send(up, signal.SIGINT)
    assert "Shiftboss is down." in finish(up)
    assert list(boss.endpoints["pids"]) == ["chat"]


@pytest.mark.slow
def test_a_server_keeps_listening_and_a_joined_machine_restarts_its_runner(boss, tmp_path):
    fleet.up_at(boss, "127.0.0.2:0")
    before = boss.endpoints
    with contextlib.closing(Instance(tmp_path / "air")) as air:
        air.configure(SCRIPTED)
        agent = at_work(fleet.join(boss, air, "air"))

        assert boss.json("restart") == BOTH
        assert boss.endpoints == before
        restart, waiting = begin_restart(air)
        assert f"waits for task {agent}" in waiting
        (air.work / "go").touch()
        finish(restart)

        assert fleet.machines(boss)["air"]["connected"]
        assert list(air.endpoints["pids"]) == ["runner"] and starts(air, "runner") == 2
        assert run_counts(boss, agent) == {agent: 1}


@pytest.mark.slow
def test_restarts_leave_no_file_open_and_no_process_behind(boss):
    server = psutil.Process(boss.up().endpoints["pids"]["server"])
    for _ in range(3):
        boss("restart")

    wait_until(lambda: len(boss.processes()) == 4)  # With the supervisor and the keepers' launcher.
    locks = [file.path for file in server.open_files() if file.path.endswith("locks/server")]
    assert len(locks) == 1 and not server.children()


class Installation:
    """A copy of the code, which comes first on an instance's path."""

    def __init__(self, boss):
        self._folder = boss.work.parent / "site"
        for package in (*ROOT.glob("gateway/shiftboss_*"), *ROOT.glob("services/*/shiftboss_*")):
            shutil.copytree(package, self._folder / package.name)
        (self._folder / "shiftboss.dist-info").mkdir()
        self.set_version("1.0")
        boss.environment["PYTHONPATH"] = str(self._folder)

    def set_version(self, version):
        metadata = f"Metadata-Version: 2.1\nName: shiftboss\nVersion: {version}\n"
        (self._folder / "shiftboss.dist-info" / "METADATA").write_text(metadata)

    def change(self, name, old, new):
        text = (path := self._folder / name).read_text()
        assert old in text
        path.unlink()  # As pip does.
        path.write_text(text.replace(old, new, 1))


@pytest.mark.slow
@pytest.mark.timeout(360)
def test_an_upgrade_whose_server_refuses_the_old_runner_loses_nothing(boss):
    installed = Installation(boss)
    boss.configure(SCRIPTED)
    agent, command = at_work(boss.up()), boss.held("job")
    boss("send", agent, "say more")
    boss.wait_for(command, state=RUNNING)
    broken = ("shiftboss_runner/agents/session.py", "\nimport ", "\nimport missing, ")
    installed.change(*broken)
    assert "No module named 'missing'" in boss.refusal("restart")
    installed.change(broken[0], broken[2], broken[1])

    installed.set_version("2.0")
    installed.change("shiftboss_common/contracts/protocol.py", "REVISION = ", "REVISION = 1 + ")
    installed.change(
        "shiftboss_runner/runs/shell.py", "The command {", "The new runner saw that it {"
    )
    installed.change("shiftboss_scheduler/decide/choice.py", '"Started"', '"Newly started"')
    restart, _ = begin_restart(boss)
    wait_until(lambda: "the server refuses this runner" in boss.logs())
    (boss.work / "go").touch()
    finish(restart)

    boss.release("job")
    assert run_counts(boss, agent, command) == {agent: 2, command: 1}
    assert prompts(boss, agent) == [WORK, "say more"]
    assert "done" in boss("logs", agent).stdout.split()
    assert fleet.machines(boss)["laptop"]["version"] == "2.0"
    task = boss.wait_for(boss.shell("exit 3"), state="TASK_STATE_FAILED")
    assert task["endReason"] == "The new runner saw that it exited with 3."
    assert task["placementNote"].startswith("Newly started")


@pytest.mark.slow
def test_a_runner_restarts_by_itself_rather_than_load_half_of_an_upgrade(boss):
    installed = Installation(boss)
    boss.configure(SCRIPTED)
    boss.up()
    installed.change("shiftboss_runner/runs/run.py", "LAST_MESSAGE", "ADDED = 1\nLAST_MESSAGE")
    installed.change("shiftboss_runner/agents/driver.py", "import Run,", "import ADDED, Run,")

    agent = boss("run", "-a", "scripted", "say hello").stdout.strip()

    boss("wait", agent)
    assert (prompts(boss, agent), starts(boss, "runner")) == (["say hello"], 2)


@pytest.mark.slow
@pytest.mark.timeout(360)
def test_codex_ends_its_turn_and_remembers_it_after_the_restart(boss):
    add_codex(boss)
    os.mkfifo(boss.work / "gate")
    prompt = "RUN: echo once >>ledger; cat gate; echo memory-$((8 * 9))"
    agent = boss.up()("run", "-a", "codex", "--access", "full", prompt).stdout.strip()
    wait_until((boss.work / "ledger").exists)
    conversation = boss.task(agent)["agentConversationId"]
    boss("send", agent, "RUN: echo then >>ledger")

    restart, waiting = begin_restart(boss)
    assert f"waits for task {agent}" in waiting
    boss.release("gate")
    finish(restart)

    [task] = boss.json("wait", agent)["tasks"]
    assert (task["runCount"], task["agentConversationId"]) == (2, conversation)
    assert (boss.work / "ledger").read_text() == "once\nthen\n"
    assert "You were interrupted" not in json.dumps(model_requests(boss))
    assert any(
        "echo then" in (s := json.dumps(r)) and "echo once" in s for r in model_requests(boss)
    )
