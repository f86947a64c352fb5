"""A real reading turns the machine red, and a task waits for it to settle."""

import signal

import pytest

from tests.support.instance import CALM_LOAD


@pytest.mark.slow
def test_a_task_waits_out_a_red_machine_and_then_starts_by_itself(boss):
    def restart_load(settings):
        boss.kill("load", signal.SIGTERM)
        boss.configure(load=CALM_LOAD + settings)
        boss.serve("load")

    boss.configure(load=f'{CALM_LOAD}min_free_disk = "1000TiB"')
    boss.serve("load")
    boss.up()

    id = boss.shell("touch ran")

    reason = boss.wait_for(id, waitCode="WAIT_CODE_MACHINE_RED")["waitReason"]
    assert reason.startswith("laptop is red: ") and "disk" in reason
    assert "laptop is red: " in boss("ps").stdout
    assert boss("load").stdout.splitlines()[1].split()[:3] == ["laptop", "red", "closed"]
    boss("wait", boss.shell("true", "--skip-queue"))

    # An hour, so that no machine is too slow to see it settling.
    restart_load('min_free_disk = 0\nsettle = "1h"')

    reason = boss.wait_for(id, waitCode="WAIT_CODE_SETTLING")["waitReason"]
    assert reason.startswith("laptop is settling after red (") and reason.endswith(" left")
    assert not (boss.work / "ran").exists()

    restart_load('min_free_disk = 0\nsettle = "6s"')

    boss("wait", id)
    assert (boss.work / "ran").exists()
    assert "laptop" in boss.task(id)["placementNote"]
