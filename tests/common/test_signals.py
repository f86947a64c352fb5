import asyncio
import os
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity

PROBE = 0  # Delivers nothing, so these tests are harmless even if the guard is broken.


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        signals.send(process, signal.SIGKILL)


@pytest.mark.parametrize("pid", [1, 0, -1, -4242])
def test_a_pid_or_group_below_two_is_refused(pid, monkeypatch):
    sent = []
    for name in ("kill", "killpg"):
        monkeypatch.setattr(os, name, lambda *arguments: sent.append(arguments))
    checkable = SimpleNamespace(pid=pid, is_running=lambda: True)
    started = SimpleNamespace(pid=pid, returncode=None, send_signal=sent.append)

    for target in (pid, checkable, started):
        with pytest.raises(signals.UnsafePid):
            signals.send(target, PROBE)
    with pytest.raises(signals.UnsafePid):
        signals.send_to_group(pid, PROBE)

    assert not sent


@pytest.mark.parametrize("kind", [int, psutil.Process, ProcessIdentity.of, None])
def test_a_process_is_reached_until_it_has_ended(child, kind):
    target = kind(child.pid) if kind else child

    assert signals.send(target, signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM
    assert not signals.send(target, PROBE)


async def test_a_child_of_asyncio_is_reached_until_it_has_ended():
    child = await asyncio.create_subprocess_exec("sleep", "600")

    assert signals.send(child, signal.SIGTERM)
    assert await child.wait() == -signal.SIGTERM
    assert not signals.send(child, PROBE)


def test_a_group_is_reached_until_it_is_empty(child):
    assert signals.send_to_group(child.pid, signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM
    assert not signals.send_to_group(child.pid, PROBE)


@pytest.mark.parametrize(
    "difference", [{"start_time": 0.01}, {"boot_id": "another"}, {"pid_namespace": "pid:[1]"}]
)
def test_another_process_with_the_same_pid_is_spared(child, difference):
    recorded = ProcessIdentity.of(child.pid)._replace(**difference)

    assert not signals.send(recorded, signal.SIGKILL)

    signals.send(child, signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM
