"""Each service's database is corrupted, while the service is stopped and while it runs."""

import json

import pytest

from shiftboss_cli.daemon.processes import SERVICES
from tests.support import damaging

pytestmark = pytest.mark.slow
UP = ("up", "-d", "--port", 0, "--http-port", 0)


def faults(boss):
    checks = json.loads(boss("doctor", "--json", status=None).stdout)["checks"]
    return [c["subject"] for c in checks if (c["check"], c["state"]) == ("sound", "fault")]


@pytest.mark.parametrize("service", SERVICES)
def test_it_is_named_and_left_untouched_and_all_goes_on_once_it_is_back(boss, service):
    id = boss.up().shell("echo kept")
    boss("wait", id)
    boss("down")
    path = boss.home / f"{service}.db"
    whole = path.read_bytes()

    for harm in (damaging.zeroed_in_the_middle, damaging.foreign, damaging.missing):
        harm(path)
        before = damaging.contents_of(path)
        assert f"{path} is damaged" in boss.refusal(*UP)
        assert faults(boss) == [path.name]
        assert damaging.contents_of(path) == before and not boss.processes()
        path.write_bytes(whole)

    assert "kept" in boss.up()("logs", id).stdout and not faults(boss)


def test_damage_while_it_runs_is_named_and_not_written_over(boss):
    boss("wait", boss.up().shell("seq 100000"))
    boss("down")
    boss.up()
    path = boss.home / "chat.db"
    damaging.garbage(path)
    before = path.read_bytes()

    assert f"{path} is damaged" in boss.refusal("find", "99999")
    assert f"{path} is damaged" in boss.refusal("backup", "backup.tar.gz")
    boss.wait_for(boss.shell("true"), state="TASK_STATE_SUCCEEDED")
    boss("down")

    assert path.read_bytes() == before
