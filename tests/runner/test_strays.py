import json
import os
import signal
import subprocess

import psutil
import pytest

from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity
from shiftboss_runner.keeper import contract, strays
from shiftboss_runner.keeper.cgroups import Cgroups
from shiftboss_runner.launch.keepers import Keeper


@pytest.fixture
def stray():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        signals.send(process, signal.SIGKILL)


def write_roster(folder, pid):
    descriptor = os.open(folder, os.O_RDONLY)
    strays.Roster(descriptor).update([pid], {})
    os.close(descriptor)


async def end_as_a_dead_keepers(folder, **begun):
    (folder / contract.BEGUN).write_text(json.dumps({"pid": 4242, **begun}))
    assert await Keeper(folder, lambda: None).result() is None


async def test_a_listed_process_is_ended_after_the_clock_was_set(stray, tmp_path, monkeypatch):
    write_roster(tmp_path, stray.pid)
    create_time = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: create_time(self) + 3600)

    await end_as_a_dead_keepers(tmp_path, identity=ProcessIdentity.own()._replace(pid=4242))

    assert stray.wait() == -signal.SIGKILL


async def test_the_roster_of_a_keeper_of_version_0_1_0_is_understood(stray, tmp_path):
    since = psutil.boot_time() if psutil.LINUX else 0
    started = round(psutil.Process(stray.pid).create_time() - since, 2)
    (tmp_path / contract.ROSTER).write_text(json.dumps([[stray.pid, started]]))

    await end_as_a_dead_keepers(tmp_path)

    assert stray.wait() == -signal.SIGKILL


@pytest.mark.parametrize("elsewhere", [{"boot_id": "another"}, {"pid_namespace": "pid:[1]"}])
async def test_a_roster_from_elsewhere_ends_nothing_here(stray, tmp_path, elsewhere):
    write_roster(tmp_path, stray.pid)

    await end_as_a_dead_keepers(tmp_path, identity=ProcessIdentity.own()._replace(**elsewhere))

    signals.send(stray, signal.SIGTERM)
    assert stray.wait() == -signal.SIGTERM


def test_a_cgroup_member_from_another_namespace_is_passed_over(stray, tmp_path):
    (tmp_path / "cgroup.procs").write_text(f"0\n{stray.pid}\n")

    Cgroups(contract.CgroupPaths(unified="", memory=str(tmp_path))).kill_all()

    assert stray.wait() == -signal.SIGKILL
