"""Starting and stopping a home, also when part of it has died."""

import json
import re
import signal
import stat
import subprocess

import pytest

from shiftboss_common.processes import signals
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import is_gone

RUNNING = "TASK_STATE_RUNNING"


def assert_all_down(boss):
    wait_until(lambda: not boss.processes())
    assert not (boss.home / "endpoints.json").exists()


def up_in_the_foreground(boss):
    ports = ("--port", 0, "--http-port", 0)
    process = boss.background("up", *ports, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline() == "Shiftboss is up.\n"
    return process


def interrupt(process):
    signals.send(process, signal.SIGINT)
    remarks = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert process.returncode == 0 and "Traceback" not in remarks, remarks
    return remarks


def test_up_serves_from_a_private_home_and_down_leaves_nothing(boss):
    boss.home.chmod(0o755)

    printed = boss.json("up", "-d", "--port", 0, "--http-port", 0)

    assert printed == boss.endpoints
    assert list(printed) == ["grpc", "http", "pids"]
    assert re.fullmatch(r"127\.0\.0\.1:\d+ http://localhost:\d+", "{grpc} {http}".format(**printed))
    assert list(printed["pids"]) == ["server", "runner"]
    assert set(printed["pids"].values()) <= {process.pid for process in boss.processes()}
    private = ["", "token", "signing.key", "load.db", "scheduler.db", "chat.db", "access.db"]
    modes = [stat.S_IMODE((boss.home / name).stat().st_mode) for name in private]
    assert modes == [0o700] + [0o600] * 6
    queued = boss("run", "-a", "shell", "true")
    assert (queued.stdout, queued.stderr) == ("1\n", "")
    boss("wait", 1)

    assert boss("down").stderr == "Shiftboss is down.\n"
    assert_all_down(boss)
    assert "was not running" in boss("down").stderr


@pytest.mark.slow
def test_ctrl_c_leaves_running_tasks_to_the_next_up_and_else_stops_everything(boss):
    first = up_in_the_foreground(boss)
    id = boss.held("work")
    boss.wait_for(id, state=RUNNING)

    assert "running tasks go on" in interrupt(first)
    assert list(boss.endpoints["pids"]) == ["runner"]

    second = up_in_the_foreground(boss)
    boss.release("work")
    assert "work began\nwork ended\n" in boss("logs", "-f", id).stdout
    boss("wait", id)

    assert "Shiftboss is down." in interrupt(second)
    assert_all_down(boss)


@pytest.mark.parametrize(
    "killed",
    [
        pytest.param(killed, marks=[pytest.mark.slow] if killed else [])
        for killed in ((), ("server",), ("server", "runner"))
    ],
    ids=str,
)
@pytest.mark.slow
def test_down_names_running_tasks_and_force_ends_only_those(boss, killed):
    boss.configure(machine="max_running = 2")
    boss.up()
    running = [boss.held("one"), boss.held("two")]
    queued = boss.shell("touch ran")
    for id in running:
        boss.wait_for(id, state=RUNNING)
    for name in killed:
        boss.kill(name)

    assert "still running tasks 1 and 2" in boss.refusal("down")
    assert boss.json("down", "--force") == {"endedTasks": running, "runningDesktops": []}

    assert_all_down(boss)
    assert not (boss.work / "ran").exists()
    boss.up()
    boss("wait", queued)
    assert (boss.work / "ran").exists()
    ended = json.loads(boss("wait", *running, "--json", status=1).stdout)["tasks"]
    assert ["was shut down" in task["endReason"] for task in ended] == [True, True]


@pytest.mark.slow
def test_a_new_runner_is_not_handed_queued_tasks_only_to_end_them(boss):
    boss.up()
    boss.wait_for(boss.held("work"), state=RUNNING)
    boss.kill("runner")
    queued = boss.shell("touch ran")

    boss("down", "--force")

    assert not (boss.work / "ran").exists()
    boss.up()("wait", queued)


@pytest.mark.slow
def test_up_starts_the_half_that_died_and_runs_go_on(boss):
    boss.up()
    before = boss.endpoints
    unseen, adopted = boss.held("unseen"), boss.held("adopted")
    for id in (unseen, adopted):
        boss.wait_for(id, state=RUNNING)

    boss.kill("server")
    assert "shiftboss up -d" in boss.refusal("ps")
    boss.release("unseen")
    after = boss.json("up", "-d")

    assert (after["grpc"], after["http"]) == (before["grpc"], before["http"])
    assert after["pids"]["runner"] == before["pids"]["runner"]
    assert "unseen began\nunseen ended\n" in boss("logs", "-f", unseen).stdout

    boss.kill("runner")
    assert boss.json("up", "-d")["pids"]["server"] == after["pids"]["server"]
    boss.release("adopted")

    assert "adopted began\nadopted ended\n" in boss("logs", "-f", adopted).stdout
    assert [task["runCount"] for task in boss.json("wait", unseen, adopted)["tasks"]] == [1, 1]

    boss.kill("server")
    boss("down")
    assert_all_down(boss)


def test_a_recorded_pid_that_now_is_another_program_is_left_alone(boss):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (boss.home / "locks").mkdir()
        (boss.home / "locks" / "server").write_text(str(stranger.pid))
        (boss.home / "endpoints.json").write_text(json.dumps({"pids": {"server": stranger.pid}}))

        assert "was not running" in boss("down", "--force").stderr

        assert not is_gone(stranger.pid)
        assert_all_down(boss)


@pytest.mark.slow
def test_a_long_log_is_set_aside_at_the_next_start(boss):
    log = boss.home / "logs" / "server.log"
    log.parent.mkdir()
    log.write_text("old\n" * (3 << 20))

    boss.up()

    assert "old\n" not in log.read_text()
    assert log.with_name("server.log.1").stat().st_size == 12 << 20
