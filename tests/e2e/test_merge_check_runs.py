"""A check of the merge queue is a run: it waits for the gate, books memory, and can be found."""

import signal

import pytest

from tests.support.checks import wait_until
from tests.support.instance import CALM_LOAD
from tests.support.repositories import ISOLATED, make_repository

SETTINGS = "check = 'echo all-green | tr a-z A-Z'\n"


@pytest.mark.slow
def test_a_check_waits_for_the_gate_but_not_for_a_slot(boss):
    def configure(settings):
        boss.configure(load=f'{CALM_LOAD}settle = "1s"\n{settings}', machine="max_running = 1")

    def restart_load(settings):
        boss.kill("load", signal.SIGTERM)
        configure(settings)
        boss.serve("load")

    boss.environment |= ISOLATED
    repo = make_repository(boss.work, {".shiftboss.toml": SETTINGS})
    configure("min_free_disk = 0")
    boss.serve("load")
    boss.up()
    boss("wait", id := boss.shell("touch new", "--worktree"))
    boss.wait_for(busy := boss.shell("sleep 600"), state="TASK_STATE_RUNNING")
    restart_load('min_free_disk = "1000TiB"')
    wait_until(lambda: " red " in boss("load").stdout)

    boss("merge", "--no-wait", id)

    check = wait_until(lambda: boss.task(id)["merge"].get("checkTask"))
    boss.wait_for(check, waitCode="WAIT_CODE_MACHINE_RED")
    assert not (repo / "new").exists()

    restart_load("min_free_disk = 0")

    wait_until((repo / "new").exists)
    assert boss.task(busy)["state"] == "TASK_STATE_RUNNING"
    note = boss.task(check)["placementNote"]
    assert "in no slot" in note and "booked" in note
    assert "ALL-GREEN" in boss("logs", check).stdout
    assert "Check main with task" in boss("find", "ALL-GREEN").stdout
