"""What runs in the background is restarted after a crash, and the user hears if that goes on."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from shiftboss_cli.daemon.processes import holder
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity
from tests.e2e.test_processes import assert_all_down, interrupt, up_in_the_foreground
from tests.support import fleet
from tests.support.checks import PATIENCE_SECONDS, require, require_program, wait_until
from tests.support.instance import Instance

RUNNING = "TASK_STATE_RUNNING"
ANY_PORTS = "[server]\nport = 0\nhttp_port = 0\n"


def supervisor_log(boss):
    return (boss.home / "logs" / "supervisor.log").read_text()


def crash_and_return(boss, *names):
    restarts = supervisor_log(boss).count("It was restarted.")
    for name in names:
        boss.crash(name)
    wait_until(lambda: supervisor_log(boss).count("It was restarted.") == restarts + len(names))


def addresses(boss):
    return boss.endpoints | {"pids": None}


def target(boss, name="log", more=""):
    """Return a table for config.toml, whose command keeps each notification in a file."""
    command = json.dumps(["sh", "-c", f"cat >> {boss.work / name}"])
    return f'[notifications.{name}]\ncommand = {command}\nformat = "json"\n{more}\n'


def heard(boss, name="log"):
    path = boss.work / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_both_come_back_on_their_ports_and_the_tasks_go_on(boss):
    boss.configure(ANY_PORTS)
    boss("up", "-d")
    before, task = addresses(boss), boss.held("job")
    boss.wait_for(task, state=RUNNING)

    crash_and_return(boss, "runner", "server")

    assert addresses(boss) == before
    boss.release("job")
    done = boss.json("wait", task, boss.shell("true"))["tasks"]
    assert [each["runCount"] for each in done] == [1, 1]
    assert "is already running" in boss.refusal("up", "-d")
    supervisor = psutil.Process(boss.running("supervisor").pid)
    assert not [m.path for m in supervisor.memory_maps() if "site-packages" in m.path]
    boss("down")
    assert not boss.running("supervisor")
    assert_all_down(boss)


@pytest.mark.slow
def test_a_server_that_cannot_start_is_reported_once_and_down_ends_the_tries(boss):
    targets = target(boss) + target(boss, "other", 'events = ["failed"]')
    boss.configure(targets)
    boss.up().configure(f"{targets}[server]\nprot = 1\n")

    boss.crash("server")

    wait_until(lambda: "failure 4 in a row" in supervisor_log(boss))
    assert boss("down").stderr == "Shiftboss is down.\n"
    assert_all_down(boss)
    [told] = heard(boss)
    assert (told["event"], told["title"]) == ("machine_crashing", "laptop keeps crashing")
    assert told["items"][0]["process"] == "server"
    assert "failed 3 times" in told["text"] and "no setting server.prot" in told["text"]
    assert not heard(boss, "other")


@pytest.mark.slow
def test_a_server_keeps_its_flags_also_if_its_port_is_taken_for_a_while(boss):
    fleet.up_at(boss, "127.0.0.2:0")
    before = addresses(boss)
    boss("restart")
    supervisor = boss.running("supervisor")

    signals.send(supervisor, signal.SIGSTOP)
    try:
        boss.crash("server")
        taken = socket.create_server(("127.0.0.1", int(before["grpc"].rpartition(":")[2])))
    finally:
        signals.send(supervisor, signal.SIGCONT)
    with taken:
        wait_until(lambda: "could not be restarted" in supervisor_log(boss))

    wait_until(lambda: "It was restarted." in supervisor_log(boss))
    assert addresses(boss) == before and before["listen"]
    boss("wait", boss.shell("true"))


@pytest.mark.slow
def test_under_a_foreground_up_only_the_runner_is_restarted(boss):
    up = up_in_the_foreground(boss)
    crash_and_return(boss, "runner")
    boss.wait_for(boss.held("job"), state=RUNNING)

    assert "running tasks go on" in interrupt(up)
    crash_and_return(boss, "runner")
    assert list(boss.endpoints["pids"]) == ["runner"]

    up_in_the_foreground(boss)
    boss.crash("server")
    crash_and_return(boss, "runner")
    assert not boss.running("server")


@pytest.mark.slow
def test_what_is_stopped_on_purpose_stays_down_and_the_supervisor_goes_last(boss):
    boss.up().crash("runner", signal.SIGTERM)
    crash_and_return(boss, "server")
    assert not boss.running("runner")

    boss.crash("server", signal.SIGTERM)

    assert_all_down(boss)


@pytest.mark.slow
def test_a_part_that_up_started_apart_comes_back_apart_and_one_in_a_terminal_does_not(boss):
    boss.serve("chat")
    boss.up().crash("chat")
    crash_and_return(boss, "server")
    assert boss.running("chat") == boss.running("server")  # The new server took it on.
    boss("down")

    boss.serve("chat")
    boss.up().crash("chat")
    boss("up", "-d")
    crash_and_return(boss, "chat", "server")

    assert list(boss.endpoints["services"]) == ["chat"]
    assert boss.running("chat") != boss.running("server")


@pytest.mark.slow
@pytest.mark.parametrize("command", [("up", "-d"), ("restart",)], ids=" ".join)
def test_a_home_with_no_supervisor_gets_one(boss, command):
    pids = boss.up().endpoints["pids"]
    boss.crash("supervisor")
    if command == ("restart",):  # As 0.1.0 leaves it.
        for pattern in ("*.supervised", "*.identity"):
            for path in (boss.home / "locks").glob(pattern):
                path.unlink()

    boss(*command)

    assert boss.endpoints["pids"] == pids
    crash_and_return(boss, "server", "runner")


@pytest.mark.slow
def test_a_joined_machine_restarts_its_runner_and_the_server_reports_it(boss, tmp_path):
    boss.configure(target(boss))
    fleet.up_at(boss, "127.0.0.2:0")
    with contextlib.closing(Instance(tmp_path / "air")) as air:
        fleet.join(boss, air, "air")

        for _ in range(4):
            crash_and_return(air, "runner")

        wait_until(lambda: fleet.machines(boss)["air"]["connected"])
        air("leave")
        assert_all_down(air)
    boss.shell("exit 1")
    wait_until(lambda: len(heard(boss)) > 1)
    assert [told["title"] for told in heard(boss)[:2]] == ["air keeps crashing", "Task 1 failed"]


def test_a_lock_holder_in_another_pid_namespace_is_not_signalled(boss):
    hold = "import fcntl, sys; fcntl.flock(1, fcntl.LOCK_EX); sys.stdin.read()"
    lock = Home(boss.home).folder("locks") / "runner"
    with (
        lock.open("w") as file,
        subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=file) as other,
    ):
        lock.write_text(f"{other.pid}\n")
        elsewhere = ProcessIdentity.of(other.pid)._replace(pid_namespace="pid:[1]")
        lock.with_suffix(".identity").write_text(str(elsewhere))
        wait_until(lambda: holder(Home(boss.home), "runner"))

        for command in ("down", "restart"):
            assert "another container or PID namespace" in boss.refusal(command)

        assert other.poll() is None


@pytest.mark.slow
def test_as_a_containers_first_process_it_can_be_restarted_and_stopped(boss):
    require(sys.platform == "linux" and os.geteuid() == 0, "root on Linux")
    plain, unshare = boss.program, require_program("unshare")
    boss.launch_through([unshare, "--pid", "--mount-proc", "--kill-child"])
    container = up_in_the_foreground(boss)
    [first] = psutil.Process(container.pid).children()
    boss.program = plain
    boss.launch_through([shutil.which("nsenter"), "--pid", "--mount", "--target", first.pid])

    assert boss.json("restart")["restarted"] == ["server", "runner"]
    signals.send(first, signal.SIGTERM)

    assert "Shiftboss is down." in container.communicate(timeout=PATIENCE_SECONDS)[1]
    assert container.returncode == 0
    boss.program = plain
