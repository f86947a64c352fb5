import json
import shutil
import sys
from pathlib import Path

import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.sandbox.probes import TOOLS, World
from tests.support import scripted_agent
from tests.support.checks import require
from tests.support.repositories import make_repository


@pytest.fixture
def unstarted(unstarted):
    """A stack with the sandbox on, as it is by default."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    unstarted.sandboxed = True
    return unstarted


@pytest.fixture
def world(unstarted):
    """What the probes aim at, around that stack."""
    stack, project = unstarted, unstarted.make_repository()
    _link_tools(stack.bin)
    (stack.bin / "python").symlink_to(sys.executable)
    with World(stack.user_home, stack.home.path, project, stack.bin) as world:
        stack.environment |= world.variables
        yield world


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
    _link_tools(boss.bin)
    user_home = Path(boss.environment["HOME"])
    with World(user_home, boss.home, make_repository(boss.work), boss.bin) as world:
        boss.environment |= world.variables
        yield world


def _link_tools(folder):
    for tool in TOOLS:
        if not (folder / tool).exists():
            (folder / tool).symlink_to(shutil.which(tool))
