import json
import shutil
from pathlib import Path

import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.sandbox.probes import TOOLS, World
from tests.support import scripted_agent
from tests.support.checks import require
from tests.support.repositories import make_repository
from tests.support.stack import Stack


@pytest.fixture
async def unstarted(host, home, tmp_path, monkeypatch):
    """A stack with the sandbox on, as it is by default."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    stack = Stack(host, home, tmp_path)
    stack.sandboxed = True
    monkeypatch.setenv("HOME", str(stack.user_home))
    yield stack

    await stack.close()


@pytest.fixture
async def stack(unstarted):
    await unstarted.start()
    return unstarted


@pytest.fixture
def sandboxing_boss(boss):
    """A whole Shiftboss that is not up yet, with the sandbox on and the scripted agent."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss.sandboxed = True
    boss.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n")
    return boss


@pytest.fixture
def dummies(sandboxing_boss):
    """What the probes aim at, around that Shiftboss."""
    boss = sandboxing_boss
    for tool in TOOLS:
        if not (boss.bin / tool).exists():
            (boss.bin / tool).symlink_to(shutil.which(tool))
    user_home = Path(boss.environment["HOME"])
    with World(user_home, boss.home, make_repository(boss.work), boss.bin) as world:
        boss.environment |= world.variables
        yield world
