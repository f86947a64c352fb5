"""The README's commands, taken from the README and run against a real instance."""

import json
import os
import re
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from shiftboss_common.processes import signals
from tests.support import scripted_agent
from tests.support.checks import PATIENCE_SECONDS, require_program
from tests.support.fleet import machines
from tests.support.instance import Instance, free_ports
from tests.support.passkeys import add_rule_at, enrol_at
from tests.support.real_agents import hits, require_tool
from tests.support.repositories import commit, files_at, git, make_repository

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
BLOCKS_RUN = (
    "make run",  # By test_install.py; and `make test` is what runs this.
    "shiftboss setup",
    "shiftboss project",
    "shiftboss init",
    "shiftboss orchestrator",
    "shiftboss up -d --listen",
    "shiftboss backup",
    "auth=",
    "grpcurl",
    "curl",
)


def block(start):
    """Return the commands of the one shell block that starts with this text."""
    (found,) = re.findall(rf"^```sh\n({start}.*?)^```", README, re.DOTALL | re.MULTILINE)
    return found.replace("\\\n", "").splitlines()


def run_block(boss, program):
    """Run a program's block at the instance's own ports, and return what each command printed."""
    for path in (program, boss.program):
        (boss.bin / path.name).symlink_to(path)
    addresses = boss.up().endpoints
    printed = []
    for command in block(program.name):
        command = command.replace("127.0.0.1:7420", addresses["grpc"])
        command = command.replace("localhost:7421", addresses["http"])
        assert addresses["grpc"] in command or addresses["http"] in command
        script = "\n".join([*block("auth="), command])
        printed.append(
            subprocess.check_output(
                ["sh", "-ec", script], env=boss.environment, text=True, timeout=PATIENCE_SECONDS
            )
        )
    return printed


def assert_it_ran(boss, created, output):
    task = boss.task(json.loads(created)["id"])
    boss("wait", task["id"])
    assert output in boss("logs", "-f", task["id"]).stdout.splitlines()
    assert {hit["conversationId"] for hit in hits(boss, output)} == {task["conversationId"]}


def test_grpcurl_lists_the_services_and_creates_a_task(boss):
    services, created = run_block(boss, require_tool("grpcurl"))

    assert set(services.split()) >= {
        "shiftboss.chat.v1.ChatService",
        "shiftboss.load.v1.LoadService",
        "shiftboss.scheduler.v1.SchedulerService",
    }
    assert_it_ran(boss, created, "hello from gRPC")


def test_curl_lists_the_routes_and_creates_a_task(boss):
    document, created = run_block(boss, Path(require_program("curl")))

    assert "post" in json.loads(document)["paths"]["/v1/tasks"]
    assert_it_ran(boss, created, "hello from HTTP")


@pytest.fixture
def reader(boss):
    """Someone with two agents, and a repository whose test fails."""
    agents = "".join(
        f"[agents.{name}]\ncommand = {json.dumps(scripted_agent.command())}\n"
        for name in ("claude", "codex")
    )
    boss.configure(f"[server]\nport = 0\nhttp_port = 0\n{agents}")
    for program in (boss.program, Path(require_program("make"))):
        (boss.bin / program.name).symlink_to(program)
    make_repository(boss.work, {"Makefile": "test:\n\t@printf AssertionError; exit 1\n"})
    return boss


def type_in(boss, line, meanwhile=lambda process: None):
    """Type a line at a terminal, and return its standard output once it has succeeded."""
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    with (
        os.fdopen(keyboard, "rb", buffering=0) as screen,
        os.fdopen(terminal, "wb"),
        subprocess.Popen(
            ["sh", "-c", line], cwd=boss.work, env=boss.environment, text=True, **streams
        ) as process,
    ):
        try:
            meanwhile(process)
            printed = process.communicate(timeout=2 * PATIENCE_SECONDS)[0]
        finally:
            signals.send(process, signal.SIGKILL)
        os.set_blocking(keyboard, False)
        assert process.returncode == 0, (line, printed, screen.read())
    return printed


def test_every_block_is_run_here():
    firsts = re.findall(r"^```sh\n(.*)", README, re.MULTILINE)

    assert len(firsts) == len(BLOCKS_RUN)
    assert [first for first in firsts if not first.startswith(BLOCKS_RUN)] == []


def test_a_day_and_then_a_night(reader):
    printed = {}
    for line in block("shiftboss setup"):
        verb = line.split()[1]
        if verb == "send":  # The scripted agent understands only its directives.
            Path(reader.task(1)["worktree"], "mended.txt").write_text("mended\n")
        if verb == "find":
            hits(reader, "AssertionError")
        printed[verb] = printed.get(verb, "") + type_in(reader, line)

    assert printed["run"].split() == ["1", "2"]
    assert "make the failing test pass" in printed["logs"]
    assert "+mended" in printed["diff"]
    assert git(reader.work, "show", "main:mended.txt") == "mended"
    assert "AssertionError" in printed["find"]

    reader.up()
    (reader.work / "tonight.md").write_text("wait for-the-morning\n" * 5)
    for line in block("shiftboss project"):
        type_in(reader, line)

    release = reader.wait_for(8, state="TASK_STATE_PAUSED")
    assert (release["prompt"], release["after"]) == ("make release", ["7"])
    assert reader.wait_for(3, state="TASK_STATE_PAUSED")["unattended"]


def test_a_morning(reader):
    commit(reader.work, {"Makefile": "test:\n\ttrue\n"})
    reader.up()
    for name in "abc":
        reader.shell(f"touch {name}", "--worktree")
    reader("wait")

    for line in block("shiftboss init"):
        type_in(reader, line)

    assert files_at(reader.work, "main") == {"Makefile", "a", "c"}
    assert "make test" in reader.json("ps", "--archived")["tasks"][-1]["prompt"]


@pytest.mark.slow
def test_an_orchestrator_gets_a_goal_and_a_rule(reader):
    passkey = enrol_at(reader.up())
    starting, adding, board = block("shiftboss orchestrator")

    def confirm(process):
        assert "/login?" in process.stdout.readline()
        add_rule_at(reader, passkey, adding.split('"')[1])

    type_in(reader, starting)
    type_in(reader, adding, confirm)
    type_in(reader, board)

    assert len(reader.json("rule", "list")["rules"]) == 1
    assert hits(reader, "five bugs")


@pytest.mark.slow
def test_a_backup_and_a_restart_leave_a_task_running(reader):
    reader.up()("run", "-a", "shell", "sleep 600")
    reader.wait_for(1, state="TASK_STATE_RUNNING")

    for line in block("shiftboss backup"):
        type_in(reader, line)

    with tarfile.open(reader.work / "shiftboss.tar.gz") as backup:
        assert "home/scheduler.db" in backup.getnames()
    assert reader.task(1)["state"] == "TASK_STATE_RUNNING"


@pytest.mark.slow
def test_a_laptop_joins(reader, tmp_path):
    up, invite, join = block("shiftboss up -d --listen")
    laptop = Instance(tmp_path / "laptop")
    (laptop.bin / "shiftboss").symlink_to(laptop.program)
    (laptop.home / "config.toml").write_text('[machine]\nname = "second"')

    type_in(reader, up.replace("0.0.0.0", f"127.0.0.2:{free_ports(1)[0]}"))
    try:
        type_in(laptop, join.replace("INVITATION", type_in(reader, invite).strip()))
        assert machines(laptop)["second"]["connected"]
    finally:
        laptop.close()
