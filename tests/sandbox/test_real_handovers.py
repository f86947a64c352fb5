"""A sandboxed task goes from one real agent or account to another. Only the model is a mock."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support import real_agents
from tests.support.checks import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

# The mock plays the prompt again for the new agent, which finds the first step done.
PROMPT = (
    "RUN: test -e first || { echo begun > first; until test -e go; do sleep 0.1; done; }\n"
    "RUN: cat first > second"
)


def add_work_account(boss):  # noqa: F811
    boss("account", "add", "work", "--agent", "claude")
    log_in = {"ANTHROPIC_BASE_URL": real_agents.MODEL_URL, "CLAUDE_CODE_OAUTH_TOKEN": "work-key"}
    settings = boss.home / "agent-accounts/work/claude/settings.json"
    settings.write_text(json.dumps({"env": log_in}))


@pytest.mark.parametrize(
    ("first", "second"), [("claude", "work"), ("claude", "codex"), ("codex", "claude")]
)
def test_a_task_that_is_limited_halfway_finishes_on_the_next(boss, first, second):  # noqa: F811
    real_agents.add_claude(boss)
    real_agents.add_codex(boss)
    boss.up()
    add_work_account(boss)
    id = boss("run", "-a", f"{first},{second}", "--unattended", PROMPT).stdout.strip()
    worktree = Path(wait_until(lambda: boss.task(id)["worktree"]))
    wait_until((worktree / "first").exists)
    real_agents.set_model_fault(boss, "limit")
    (worktree / "go").touch()
    # The mock's limit is every account's, so the second is turned away, and the first keeps it.
    limited = boss.wait_for(id, waitCode="WAIT_CODE_USAGE_LIMIT", runCount=2)
    assert limited["agent"] == first and limited["agentConversationId"]
    assert not (worktree / "second").exists()

    real_agents.set_model_fault(boss, None)
    before = len(real_agents.model_requests(boss))
    boss("account", "resume", second)
    boss("wait", id)

    task, heard = boss.task(id), real_agents.model_requests(boss)[before:]
    assert (task["agent"], task["account"], task["sandboxed"]) == (second, second, True)
    assert (task["branch"], task["runCount"]) == (limited["branch"], 3)
    assert (worktree / "second").read_text() == "begun\n"
    assert f"Another agent, {first}, worked on this task" in json.dumps(heard)
    assert re.search(r"(Did|Began): [^<]*echo begun", json.dumps(heard))
    key = "work-key" if second == "work" else real_agents.DUMMY_KEY
    assert {request["key"] for request in heard} == {key}
    spent = {day["account"]: int(day["outputTokens"]) for day in boss.json("usage")["dailyUsage"]}
    assert spent.get(first, 0) == int(limited["usage"]["outputTokens"])
    assert spent[second] == int(task["usage"]["outputTokens"]) - spent.get(first, 0) > 0


def test_a_failure_names_a_retry_that_works_and_full_access_keeps_the_sandbox(boss):  # noqa: F811
    real_agents.add_claude(boss)
    real_agents.add_codex(boss)
    diary = Path(boss.environment["HOME"], "diary")
    diary.write_text("private\n")
    boss.up()
    script = "RUN: echo one > first"
    id = boss("run", "-a", "codex", "--memory-limit", "20MiB", script).stdout.strip()
    boss("wait", id, status=1)

    command = shlex.split(re.search("`shiftboss (.*)`", boss.task(id)["endReason"])[1])
    assert command == ["retry", id, "--memory-limit", "40MiB"]
    boss(*command)
    boss("wait", id, status=1)
    boss("retry", id, "--clear", "memory-limit")
    boss("wait", id)
    boss("send", id, "Keep it blue.")
    boss("wait", id)
    read = f"RUN: cat first {diary} > seen; true"
    said = boss("send", id, "-a", "claude", "--access", "full", read).stderr
    boss("wait", id)

    seen = Path(boss.task(id)["worktree"], "seen")
    assert "claude takes over from codex" in said and "stays in a sandbox" in said
    assert seen.read_text() == "one\n"
    assert "Keep it blue." in json.dumps(real_agents.model_requests(boss)[-1])
    assert "can run as you" in boss("send", id, "--no-sandbox", read).stderr
    boss("wait", id)
    assert seen.read_text() == "one\nprivate\n"
