"""`shiftboss attach` on a terminal, with stand-ins for an agent and its own interface."""

import contextlib
import json
import os
import select
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_runner.host.profiles import Agents
from shiftboss_runner.host.terminals import terminal_command
from tests.e2e import stand_in_terminal
from tests.support import scripted_agent
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import is_gone
from tests.support.repositories import make_repository

TAKEN, LEFT = "A person takes the task over.", "The person has left."
SCRIPTED = json.dumps(scripted_agent.command())
SETTINGS = f"""
[agents.claude]
command = {SCRIPTED}
env = {{ COLOUR = "teal" }}
[agents.gemini]
command = {SCRIPTED}
[agents.other]
command = {SCRIPTED}
"""
# Makes the terminal the program's controlling terminal, as a login does.
LOG_IN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture(scope="module")
def boss(shared_boss):
    shared_boss.configure(SETTINGS)
    command = shlex.join([sys.executable, "-I", "-S", stand_in_terminal.__file__])
    write_program(shared_boss.bin / "claude", f'exec {command} "$@"')
    return shared_boss.up()


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


class Terminal:
    def __init__(self, boss, *arguments, command="attach"):
        self._master, slave = os.openpty()
        self.screen = ""
        self.process = psutil.Popen(
            [sys.executable, "-I", "-S", "-c", LOG_IN, boss.program, command, *arguments],
            env=boss.environment | {"ANTHROPIC_API_KEY": "billed"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.process.wait(PATIENCE_SECONDS)

    def expect(self, text):
        while text not in self.screen:
            assert self._read(), self.screen
        self.screen = self.screen.partition(text)[2]

    def type(self, keys, answer="heard"):
        os.write(self._master, keys.encode())
        self.expect(answer)

    def status(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE_SECONDS)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE_SECONDS)[0], self.screen
        with contextlib.suppress(OSError):  # How Linux says that the other side has gone.
            self.screen += (data := os.read(self._master, 4096).decode(errors="replace"))
            return data
        return ""


def begun(boss, prompt, agent="claude", flags=()):
    """Return the id of a task whose agent has a history with the prompt in it."""
    id = boss("run", "-a", agent, "--access", "full", *flags, prompt).stdout.strip()
    session = wait_until(lambda: boss.task(id)["agentConversationId"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", boss.environment["HOME"])
        stand_in_terminal.log(session, "user", prompt)
    return id


def visits(boss, id):
    """Return the messages from the first attach to the last detach, and the notes of those two."""

    def texts():
        items = list(map(json.loads, boss("export", id, "--json").stdout.splitlines()))
        bodies = (item.get("user") or item.get("assistant") or item.get("note") for item in items)
        kept = [
            body["text"]
            for item, body in zip(items, bodies, strict=True)
            if body and (item["id"].startswith("visit-") or body["text"] in (TAKEN, LEFT))
        ]
        return kept[-1:] == [LEFT] and kept

    return wait_until(texts)


@pytest.mark.slow
def test_a_running_task_is_paused_talked_to_and_given_back(boss):
    id = begun(boss, "wait never", flags=["--env", "DATABASE=test", "--env", "LANG=C"])
    with Terminal(boss, id) as terminal:
        terminal.expect("Waiting for the agent")
        terminal.expect("ready")
        assert boss.task(id)["state"] == "TASK_STATE_PAUSED"
        assert "taken task" in boss("resume", id, status=1).stderr
        terminal.type("hello\n")
        terminal.type("\x03", "interrupted")
        terminal.type("env ANTHROPIC_API_KEY\n", "is None")
        terminal.type("env COLOUR\n", "is teal")
        terminal.type("env DATABASE\n", "is test")
        terminal.type("exit 0\n", "Added 8 items")
        assert terminal.status() == 0

    boss("wait", id)
    assert visits(boss, id) == [
        *(TAKEN, "hello", f"heard in {boss.work}"),
        *("env ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY is None", "env COLOUR", "COLOUR is teal"),
        *("env DATABASE", "DATABASE is test", LEFT),
    ]


@pytest.mark.slow
@pytest.mark.slow
def test_a_person_gets_the_worktrees_environment_and_the_checkouts_agent(
    boss, tmp_path, monkeypatch
):
    repo = make_repository(tmp_path / "app", {".gitignore": "tools\n"})
    (repo / "tools").mkdir()
    write_program(repo / "tools/claude", f'echo from the checkout; exec {boss.bin}/claude "$@"')
    monkeypatch.setattr(boss, "work", repo)
    monkeypatch.setitem(boss.environment, "PATH", f"{repo}/tools:{boss.bin}")
    monkeypatch.setitem(boss.environment, "NODE_PATH", f"{repo}/lib")
    id = begun(boss, "run echo $SHIFTBOSS_PORT >port")
    boss("wait", id)
    worktree = Path(boss.task(id)["worktree"])

    with Terminal(boss, id) as terminal:
        terminal.expect("from the checkout")
        terminal.expect("ready")
        terminal.type("env PATH\n", f"is {worktree}/tools:{boss.bin}")
        terminal.type("env NODE_PATH\n", f"is {worktree}/lib")
        terminal.type("env SHIFTBOSS_PORT\n", f"is {int((worktree / 'port').read_text())}")
        terminal.type("exit 0\n", "Added")
        assert terminal.status() == 0


@pytest.mark.slow
def test_giving_up_the_wait_lets_the_turn_go_on_and_a_failure_still_detaches(boss):
    id = begun(boss, "wait never")
    with Terminal(boss, id, "--after-turn") as terminal:
        terminal.expect("finish its turn")
        terminal.type("\x03", "^C")
        assert terminal.status() == 128 + signal.SIGINT
    task = boss.task(id)
    assert task["state"] == "TASK_STATE_RUNNING" and not {"pause", "attachment"} & task.keys()

    with Terminal(boss, id, "--keep-paused") as terminal:
        terminal.expect("ready")
        terminal.type("exit 3\n", "claude exited with status 3")
        assert terminal.status() == 1
    task = boss.task(id)
    assert task["state"] == "TASK_STATE_PAUSED" and "attachment" not in task
    boss("cancel", id)


@pytest.mark.parametrize("ending", ["hang-up", pytest.param("SIGTERM", marks=pytest.mark.slow)])
def test_a_dismissed_attach_ends_the_agent_keeps_what_was_said_and_detaches(boss, ending):
    id = begun(boss, "say done")
    boss("wait", id)
    with Terminal(boss, id) as terminal:
        terminal.expect("ready")
        terminal.type("hello\n")
        (agent,) = terminal.process.children()
        if ending == "hang-up":
            terminal.hang_up()
        else:
            signals.send(terminal.process, signal.SIGTERM)
        terminal.process.wait(PATIENCE_SECONDS)

    assert is_gone(agent)
    assert visits(boss, id) == [TAKEN, "hello", f"heard in {boss.work}", LEFT]


@pytest.mark.slow
def test_what_was_said_before_a_kill_is_added_by_the_next_attach(boss):
    killed, other = begun(boss, "say one"), begun(boss, "say two")
    with Terminal(boss, killed) as terminal:
        terminal.expect("ready")
        terminal.type("before the kill\n")
        signals.send(terminal.process, signal.SIGKILL)

    with Terminal(boss, other) as terminal:
        terminal.expect(f"Added 2 items to the conversation of task {killed}.")
        terminal.expect("ready")

    (hit,) = boss.json("find", "before the kill")["hits"]
    assert hit["conversationId"] == f"task-{killed}"


def test_what_was_said_before_a_kill_is_added_by_the_next_import_and_only_once(boss):
    id = begun(boss, "say one")
    with Terminal(boss, id) as terminal:
        terminal.expect("ready")
        terminal.type("left behind\n")
        signals.send(terminal.process, signal.SIGKILL)

    done = boss("import", "--json")

    assert f"Added 2 items to the conversation of task {id}." in done.stderr
    assert json.loads(done.stdout)["items"] == 0
    (hit,) = boss.json("find", "left behind")["hits"]
    assert hit["conversationId"] == f"task-{id}"


@pytest.mark.slow
def test_what_cannot_work_is_refused_before_anything_is_paused(boss):
    tasks = {agent: begun(boss, "wait never", agent) for agent in ("claude", "gemini", "other")}

    def refusal(id):
        with Terminal(boss, id) as terminal:
            assert terminal.status() == 1
            return terminal.screen

    assert "needs a terminal" in boss.refusal("attach", tasks["claude"])
    assert "gemini was not found" in refusal(tasks["gemini"])
    assert "but not of other" in refusal(tasks["other"])
    config = boss.home / "config.toml"
    config.write_text(config.read_text().replace('"laptop"', '"attic"'))
    assert "ran on laptop" in refusal(tasks["claude"])
    boss.configure(SETTINGS)

    assert {task["state"] for task in boss.json("ps")["tasks"] if task["id"] in tasks.values()} == {
        "TASK_STATE_RUNNING"
    }
    boss("cancel", *tasks.values())


@pytest.mark.slow
def test_the_hold_is_renewed_through_a_restart_of_the_server(boss):
    id = begun(boss, "say done")
    with Terminal(boss, id) as terminal:
        terminal.expect("ready")
        first = boss.task(id)["attachment"]
        boss.kill("server")
        terminal.type("meanwhile\n")
        boss.up()
        wait_until(lambda: boss.task(id)["attachment"]["expireTime"] > first["expireTime"])
        assert boss.task(id)["attachment"]["id"] == first["id"]
        terminal.type("exit 0\n", "Added 2 items")
        assert terminal.status() == 0


@pytest.mark.parametrize(
    ("agent", "programs", "expected"),
    [
        ("claude", ["claude", "claude-agent-acp"], "claude --resume c1"),
        ("claude", ["claude-agent-acp"], "claude-agent-acp --cli --resume c1"),
        ("codex", ["codex", "codex-acp"], "codex resume c1"),
        ("codex", ["codex-acp"], "codex-acp cli resume c1 --no-daemon"),
        ("gemini", ["gemini"], "gemini --resume c1"),
        ("opencode", ["opencode"], "opencode --session c1"),
    ],
)
def test_the_user_s_own_program_comes_before_the_adapter_s(tmp_path, agent, programs, expected):
    for name in programs:
        write_program(tmp_path / name, "echo --no-daemon" if name == "codex-acp" else "")
    task = Task(agent=agent, agent_conversation_id="c1")

    command = terminal_command(Agents(Home(tmp_path), {}), task, {"PATH": str(tmp_path)})

    assert " ".join(command) == f"{tmp_path}/{expected}"


def test_the_task_s_model_is_passed_on_and_never_as_an_option(tmp_path):
    write_program(tmp_path / "gemini", "")
    task = Task(agent="gemini", agent_conversation_id="c1", model="--yolo")

    command = terminal_command(Agents(Home(tmp_path), {}), task, {"PATH": str(tmp_path)})

    assert command[1:] == ["--resume", "c1", "--model=--yolo"]


@pytest.mark.parametrize("id", ["--yolo", "-x", "a b", "../a", "a\0"])
def test_an_id_that_could_be_read_as_something_else_is_refused(tmp_path, id):
    task = Task(agent="gemini", agent_conversation_id=id)
    with pytest.raises(FailedPrecondition, match="not safe on a command line"):
        terminal_command(Agents(Home(tmp_path), {}), task, {"PATH": ""})
