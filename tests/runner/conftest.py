import sys

import pytest

from shiftboss_runner.keeper import cgroups
from tests.runner.elsewhere import Elsewhere
from tests.runner.repo_ops import Reviewer
from tests.support.checks import require


@pytest.fixture
def reviewer(stack, host):
    return Reviewer(stack, host)


@pytest.fixture(params=[True, False], ids=["cgroups", "fallback"])
async def either(request, unstarted):
    """A stack for each way of tracking a run's processes: with cgroups, and without."""
    require(sys.platform == "linux", "Linux")
    if request.param:
        require(cgroups.own()["unified"], "permission to make cgroups")
    unstarted.settings["cgroups"] = request.param
    await unstarted.start()
    return unstarted


@pytest.fixture
async def timed(unstarted, clock):
    """A stack whose runner uses `clock`."""
    unstarted.runner_clock = clock
    await unstarted.start()
    return unstarted


@pytest.fixture
async def join(stack, host, tmp_path):
    """Adds a machine to the stack's fleet."""
    joined = []

    async def join(name):
        joined.append(machine := Elsewhere(stack, host, name, tmp_path / name))
        await machine.start()
        await machine.connected()
        return machine

    yield join

    for machine in joined:
        await machine.close()
