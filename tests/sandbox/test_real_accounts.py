"""Added accounts, token counts, usage windows and cost limits, with the real agents."""

import json
import shlex
from pathlib import Path

import pytest

from tests.sandbox import vendors
from tests.sandbox.test_agents import write
from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support import real_agents
from tests.support.model_apis import INPUT_TOKENS, OUTPUT_TOKENS, USED_PERCENT

pytestmark = pytest.mark.slow

KEY = "work-key"


def sign_in(boss, agent):  # noqa: F811
    """Give the account `work` a key of its own, and the mock as its vendor."""
    folder = boss.home / "agent-accounts/work" / agent
    if agent == "claude":
        tokens = {"accessToken": KEY, "expiresAt": 4e12, "scopes": ["user:inference"]}
        write(folder / ".credentials.json", json.dumps({"claudeAiOauth": tokens}))
        own = {"env": {"ANTHROPIC_BASE_URL": real_agents.MODEL_URL}}
        write(folder / "settings.json", json.dumps(own))
    elif agent == "codex":
        write(folder / "config.toml", real_agents.QUIET_CODEX + real_agents.CODEX_CONFIG)
        boss("account", "login", "work", "--", "--with-api-key", input=KEY)
    elif agent == "gemini":
        write(folder / ".gemini/settings.json", json.dumps(real_agents.GEMINI_SETTINGS))
        lines = f"GEMINI_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={real_agents.MODEL_URL}\n"
        write(folder / ".gemini/.env", lines)
    else:
        config = json.dumps(real_agents.OPENCODE_CONFIG).replace(real_agents.DUMMY_KEY, KEY)
        write(folder / "config/opencode/opencode.json", config)


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_an_account_pays_with_its_own_key_and_its_tokens_are_counted(boss, agent):  # noqa: F811
    real_agents.ADD[agent](boss)
    boss.up()
    boss("account", "add", "work", "--agent", agent)
    boss("account", "add", "other", "--agent", agent)
    write(secret := boss.home / "agent-accounts/other" / agent / "secret", "private")
    usual = write(Path(boss.environment["HOME"], vendors.FILES[agent]), '{"private": {}}')
    sign_in(boss, agent)
    own = {"gemini": ".gemini", "opencode": "config/opencode"}.get(agent, "")
    skill = boss.home / "agent-accounts/work" / agent / own / "skills/tidy/SKILL.md"
    write(skill, "---\nname: tidy\ndescription: Sweeps-up.\n---\nSweep.\n")

    prompt = f"RUN: cat {secret} {usual} > seen; true\nRUN: echo two"
    id = boss("run", "-a", "work", "--unattended", prompt).stdout.strip()
    boss("wait", id)
    first = boss.task(id)
    boss("send", id, "RUN: echo three")
    boss("wait", id)

    task, requests = boss.task(id), real_agents.model_requests(boss)
    assert {request["key"] for request in requests} == {KEY}
    assert Path(task["worktree"], "seen").read_text() == ""
    assert "Sweeps-up" in json.dumps(requests)
    assert task["agentConversationId"] == first["agentConversationId"]
    # Codex and OpenCode keep no figures of the call for a title, which has no tools.
    calls = sum(
        agent not in ("codex", "opencode") or bool(request.get("tools")) for request in requests
    )
    counted = [int(task["usage"][name]) for name in ("inputTokens", "outputTokens")]
    assert counted == [calls * INPUT_TOKENS, calls * OUTPUT_TOKENS]
    [account] = (one for one in boss.json("account")["accounts"] if one["id"] == "work")
    used = {window["name"]: window["usedPercent"] for window in account.get("windows", [])}
    assert used == (USED_PERCENT if agent in ("claude", "codex") else {})


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_a_cost_limit_stops_a_turn(boss, agent):  # noqa: F811
    real_agents.ADD[agent](boss)
    boss.up()
    steps = 100
    prompt = "".join(f"RUN: echo {n} >> steps; sleep 0.1\n" for n in range(steps))

    id = boss("run", "-a", agent, "--unattended", "--max-cost", "0.01", prompt).stdout.strip()
    boss("wait", id, status=1)

    task = boss.task(id)
    assert task["failureCode"] == "FAILURE_CODE_COST_LIMIT", task["endReason"]
    assert 0 < len(Path(task["worktree"], "steps").read_text().split()) < steps
    assert task["usage"]["costUsd"] >= 0.01 and int(task["usage"]["inputTokens"]) > 0
    boss(*shlex.split(task["endReason"].split("`")[1])[1:])
    boss("wait", id)
    ended = boss.task(id)
    assert ended["agentConversationId"] == task["agentConversationId"]
    # The mock's calls all cost the same, so a part that counted twice would raise the price.
    prices = [one["usage"]["costUsd"] / int(one["usage"]["inputTokens"]) for one in (task, ended)]
    assert prices[0] == pytest.approx(prices[1])
