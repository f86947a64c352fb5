"""Real keepers on a simulated macOS: they inherit no orphans, and psutil reports less."""

import signal
import subprocess
import sys

import psutil
import pytest

from shiftboss.scheduler.v1.task_pb2 import FAILURE_CODE_INTERRUPTED, TASK_STATE_SUCCEEDED
from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import start_time
from shiftboss_runner.keeper import contract, strays
from tests.support import macos
from tests.support.checks import eventually, require

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
async def mac(unstarted, monkeypatch, tmp_path):
    require(sys.platform == "linux", "Linux")
    macos.imitate_in_keepers(monkeypatch, tmp_path / "site")
    unstarted.settings["cgroups"] = False
    await unstarted.start()
    return unstarted


def in_own_session(script):
    start = "import os, sys; os.setsid(); os.execv('/bin/sh', ['sh', '-c', sys.argv[1]])"
    return f"{sys.executable} -c \"{start}\" '{script}'"


async def on_roster(stack, pid):
    roster = stack.spools[0] / contract.ROSTER
    await eventually(lambda: roster.exists() and f"[{pid}," in roster.read_text())


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("sleep 600 & echo $! >pid", id="background"),
        pytest.param("set -m; sleep 600 & echo $! >pid", id="a group of its own"),
        pytest.param("(sh -c 'sleep 600 >/dev/null & echo $! >pid' &) | cat", id="orphaned twice"),
    ],
)
async def test_a_process_with_a_hidden_environment_ends_with_its_task(mac, script):
    task = await mac.run(script)

    assert task.state == TASK_STATE_SUCCEEDED
    assert start_time(int(await mac.written("pid"))) is None


async def test_so_does_one_in_a_session_that_the_task_started(mac):
    task = await mac.submit(in_own_session(f"(sleep 600 & echo $! >pid); {UNTIL_GO}") + "; true")
    pid = int(await mac.written("pid"))
    await on_roster(mac, pid)

    (mac.directory / "go").touch()

    assert (await mac.ended(task)).state == TASK_STATE_SUCCEEDED
    assert start_time(pid) is None


async def test_an_orphan_is_paused_and_resumed_with_its_task(mac):
    task = await mac.submit(f"(sleep 600 & echo $! >pid); {UNTIL_GO}")
    orphan = psutil.Process(int(await mac.written("pid")))
    assert orphan.ppid() != mac.runner.task_roots()[task.id]

    await mac.paused(await mac.pause(task))
    assert orphan.status() == psutil.STATUS_STOPPED
    await mac.resume(task)
    await eventually(lambda: orphan.status() == psutil.STATUS_SLEEPING)


async def test_a_killed_keeper_leaves_no_orphan(mac):
    task = await mac.submit(f"echo $$ >shell; {UNTIL_GO}; (sleep 600 & echo $! >pid); sleep 600")
    await on_roster(mac, await mac.written("shell"))
    keeper = mac.runner.task_roots()[task.id]
    signals.send(keeper, signal.SIGSTOP)  # So that it never sees the orphan.
    (mac.directory / "go").touch()
    pid = int(await mac.written("pid"))

    signals.send(keeper, signal.SIGKILL)

    assert (await mac.ended(task)).failure_code == FAILURE_CODE_INTERRUPTED
    assert start_time(pid) is None


async def test_a_stranger_that_psutil_cannot_read_is_spared_and_breaks_nothing(mac):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        with pytest.raises(SystemError):
            psutil.Process(stranger.pid).environ()

        assert (await mac.run("echo done")).state == TASK_STATE_SUCCEEDED
        assert stranger.poll() is None


async def test_a_failure_to_clean_up_after_a_keeper_does_not_stop_the_runner(mac, monkeypatch):
    def fail(*_):
        raise SystemError

    monkeypatch.setattr(strays, "end", fail)

    assert (await mac.run("kill -KILL $PPID")).failure_code == FAILURE_CODE_INTERRUPTED
    assert (await mac.run("echo next")).last_message == "next"
