"""`--max-cost`, through the command line."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support import repositories, scripted_agent

pytestmark = pytest.mark.slow


@pytest.fixture
def boss(boss):
    command = json.dumps(scripted_agent.command())
    boss.configure(f"[agents.own]\ncommand = {command}\n[agents.codex]\ncommand = {command}")
    (boss.bin / "false").symlink_to("/bin/false")
    repositories.make_repository(boss.work)
    return boss.up()


def ended(boss, *arguments):
    id = boss("run", "-a", "own", "--access", "full", *arguments).stdout.strip()
    boss("wait", id, status=None)
    return boss.task(id)


def test_a_turn_is_stopped_at_the_limit_and_the_way_on_works(boss):
    task = ended(boss, "--max-cost", 1, "--retries", 2, "edit kept yes\ncost 1.5\nwait never")

    assert (task["state"], task["failureCode"]) == ("TASK_STATE_FAILED", "FAILURE_CODE_COST_LIMIT")
    assert task["runCount"] == 1 and "$1.50" in task["endReason"]
    assert Path(task["worktree"], "kept").exists()
    boss("retry", task["id"])
    boss("wait", task["id"], status=1)
    assert boss.task(task["id"])["usage"]["costUsd"] == 1.5

    boss(*shlex.split(task["endReason"].split("`")[1])[1:])
    boss("wait", task["id"])


def test_finished_work_succeeds_over_the_limit_but_gets_no_further_turn(boss):
    assert ended(boss, "--max-cost", 1, "cost 2")["state"] == "TASK_STATE_SUCCEEDED"
    unmended = ended(boss, "--max-cost", 1, "--check", "false", "always cost 2")
    assert (unmended["failureCode"], unmended["usage"]["costUsd"]) == ("FAILURE_CODE_COST_LIMIT", 2)


def test_an_agent_without_a_cost_is_refused_or_fails(boss):
    assert "codex reports no cost" in boss.refusal("run", "-a", "own,codex", "--max-cost", 1, "hi")
    task = ended(boss, "--max-cost", 1, "say done")
    assert "own reports no cost" in task["endReason"]

    boss(*shlex.split(task["endReason"].split("`")[1])[1:])
    boss("wait", task["id"])
