"""Real memory running short, with all of Shiftboss inside a cgroup of the test's own."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from shiftboss_common.text.units import GIB
from tests.support import scripted_agent
from tests.support.checks import require
from tests.support.instance import CALM_LOAD
from tests.support.memory_group import MemoryGroup
from tests.support.programs import Unavailable

RUNNING = "TASK_STATE_RUNNING"
# Red comes at 512 MiB in use, which leaves the scheduler much room to be slow in.
LOAD = re.sub(".*(available_percent|interval).*\n", "", CALM_LOAD) + (
    'sample_interval = "200ms"\nsettle = "1s"\n'
    "amber_available_percent = 55\nred_available_percent = 50"
)
HOG = """
import os, sys, time
at_once, step, until = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
held = [b"x" * (at_once << 20)]
while not os.path.exists(until):
    held.append(b"x" * (step << 20) * (len(held) < 200))
    time.sleep(0.1)
"""


def hog(at_once, step, until):
    """Return a command that takes some MiB, and more every 0.1 s, until a file exists."""
    return shlex.join([sys.executable, "-S", "-c", HOG, str(at_once), str(step), until])


@pytest.fixture
def confined(boss):
    agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}"
    boss.configure(agent, load=LOAD)
    try:
        with MemoryGroup("memory", GIB) as group:
            up = [*group.launcher, boss.program, "up", "-d", "--port=0", "--http-port=0"]
            subprocess.run(up, env=boss.environment, capture_output=True, check=True)
            yield boss
            assert group.oom_kills() == 0
            boss.close()
    except Unavailable as why:
        require(False, f"a memory cgroup: {why}")


@pytest.mark.slow
def test_a_growing_command_is_frozen_and_a_steady_one_passed_over(confined):
    boss = confined
    steady = boss.shell(hog(1, 0, "steady"), "--memory", "20M", "--priority", "background")
    boss.wait_for(steady, state=RUNNING)
    growing = boss.shell(hog(400, 2, "growing"), "--memory", "20M")

    # Frozen, its pause over, and unable to thaw while its own memory keeps the machine red.
    frozen = boss.wait_for(growing, waitCode="WAIT_CODE_MACHINE_RED")
    assert frozen["pause"]["actor"] == "ACTOR_SCHEDULER"
    assert boss.task(steady)["state"] == RUNNING

    (boss.work / "growing").touch()
    (boss.work / "steady").touch()
    boss("wait", steady, growing)
    assert boss.task(growing)["runCount"] == 1
    assert "short of memory" in boss("logs", growing).stdout


@pytest.mark.slow
def test_an_agent_is_taken_off_and_goes_on_in_its_conversation_afterwards(confined):
    boss = confined
    options = ("-a", "scripted", "--access", "full", "--memory", "20M", "-p", "background")
    agent = boss("run", *options, "wait never").stdout.strip()
    conversation = boss.wait_for(agent, state=RUNNING)["agentConversationId"]

    boss.shell(hog(500, 0, "done"), "--memory", "20M")
    boss.wait_for(agent, waitCode="WAIT_CODE_MACHINE_RED")
    (boss.work / "done").touch()

    task = boss.wait_for(agent, state="TASK_STATE_SUCCEEDED")
    assert (task["runCount"], task["agentConversationId"]) == (2, conversation)
    assert "Paused by the scheduler" in boss("logs", agent).stdout
