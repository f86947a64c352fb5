"""A laptop queues work from its own checkout, sleeps, and merges what the server did meanwhile."""

import contextlib
import os

import pytest

from tests.support import fleet
from tests.support.checks import wait_until
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, branches, make_repository


@pytest.mark.slow
def test_work_survives_a_sleeping_home_and_a_killed_server(boss, tmp_path):
    with contextlib.closing(Instance(tmp_path / "air")) as air:
        for instance in (boss, air):
            instance.environment |= ISOLATED
        address = fleet.listen(boss)
        fleet.join(boss, air, "air")
        repo, gate = make_repository(air.work), tmp_path / "gate"
        os.mkfifo(gate)
        there = ("--worktree", "--machine", "laptop")
        first = air.shell(f"cat {gate}; head -c 20000000 /dev/urandom >big", *there)
        second = air.shell("head -c 0 big && cat README >copy", "--after", first, *there)
        air.wait_for(first, state="TASK_STATE_RUNNING")
        air.wait_for(second, unsentMachine="")
        air("down")

        gate.write_text("")
        wait_until(lambda: list(boss.home.glob("depots/scratch/*/bundle")) or _ended(boss, first))
        boss.kill("server")
        fleet.up_at(boss, address)
        boss("wait", first, second)
        air("up", "-d")

        assert "+hello" in air("diff", second).stdout
        air("merge", second)
        assert ((repo / "big").stat().st_size, (repo / "copy").read_text()) == (20e6, "hello\n")
        wait_until(lambda: branches(repo) == {"main"})
        wait_until(lambda: not list(boss.home.glob("worktrees/*/*")))
    assert "Traceback" not in air.logs(), air.logs()


def _ended(boss, id):
    """Tell whether the run's spool has gone. The upload can finish between two polls."""
    return not list(boss.home.glob(f"spool/{id}-*"))
