"""The supervisor's delays, and its decisions about cgroups, on files in the kernel's format."""

import errno
import os

import pytest

from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.supervision import scopes
from shiftboss_cli.daemon.supervision.watch import STABLE_SECONDS, Crashes
from shiftboss_runner.keeper import cgroups


def delays(uptimes):
    """Return how long each restart waits, for a process that stays up for these times."""
    crashes, now, waited = Crashes(), 0, []
    for uptime in uptimes:
        crashed_at = now = now + uptime
        while not crashes.is_restart_due(now):
            now += 1
        crashes.note_restart(now)
        waited.append(now - crashed_at)
    return waited


@pytest.mark.parametrize(
    ("uptimes", "expected"),
    [
        pytest.param([5] * 9, [0, 1, 2, 4, 8, 16, 32, 60, 60], id="it doubles up to a minute"),
        pytest.param([5, 5, 5, STABLE_SECONDS, 5], [0, 1, 2, 0, 1], id="stable"),
        pytest.param([5, 5, 5, STABLE_SECONDS - 1], [0, 1, 2, 4], id="not quite stable"),
    ],
)
def test_the_delay_grows_until_a_process_stays_up(uptimes, expected):
    assert delays(uptimes) == expected


def test_a_start_by_hand_ends_the_delay_and_a_stable_time_allows_a_new_notification():
    crashes = Crashes()
    assert crashes.is_restart_due(0)
    crashes.note_restart(0)
    crashes.notified = '["phone"]'
    assert not crashes.is_restart_due(10)

    crashes.note_running(10.5)

    assert crashes.is_restart_due(11 + STABLE_SECONDS)
    assert (crashes.count, crashes.notified) == (1, "")


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({}, False),
        ({"memory.max": "max\n", "cpu.max": "max 100000\n", "cpuset.cpus": "\n"}, False),
        ({"memory.max": "8589934592\n"}, True),
        ({"memory.max": "max\n", "memory.high": "8589934592\n"}, True),
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpuset.cpus": "0-3\n"}, True),
    ],
)
def test_a_limit_that_a_new_scope_would_escape_is_seen(tmp_path, files, limited):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert scopes.is_limited(str(tmp_path)) == limited


def test_a_runner_hands_memory_down_only_in_its_own_scope(tmp_path):
    own, shared = tmp_path / "shiftboss-runner-1f.scope", tmp_path / "terminal.scope"
    for scope in (own, shared):
        scope.mkdir()
        scopes.delegate_memory(str(scope))

    assert (own / cgroups.RUNNER_LEAF / "cgroup.procs").read_text() == str(os.getpid())
    assert (own / "cgroup.subtree_control").read_text() == "+memory"
    assert not any(shared.iterdir())


def test_a_start_that_meets_a_full_disk_still_counts_as_a_crash(home, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lock = home.folder("locks") / "runner"
    lock.write_text("4101\n")
    monkeypatch.setattr("os.pwrite", full)

    with pytest.raises(OSError, match="No space"), processes.claim(home, "runner"):
        pass

    assert lock.read_text() == "4101\n"
