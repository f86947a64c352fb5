"""The real agents get a message that is sent now, and the models and effort that a task names."""

import json
from pathlib import Path

import pytest

from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support.checks import wait_until
from tests.support.real_agents import ADD, model_requests

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MESSAGE = "Prefer-tabs"
CODEX_PLANNER = "gpt-6.1-sol"  # Its requests have their tools among the input.


def turns_requests(boss):  # noqa: F811
    """Return the requests without those on the side, as for a title, which offer no tools."""
    return [r for r in model_requests(boss) if r.get("tools") or r.get("model") == CODEX_PLANNER]


@pytest.mark.parametrize("agent", ADD)
def test_a_message_in_mid_turn_arrives_once_and_spares_the_command_if_it_can(boss, agent):  # noqa: F811
    ADD[agent](boss)
    steers = agent in ("claude", "codex")
    # Several times, since Codex waits for a command for only 10 s.
    waiting = "\nRUN: until [ -e finished ]; do sleep 0.1; done" * 6 if steers else ""
    command = "touch began; until [ -e go ]; do sleep 0.1; done; touch finished"
    boss.up()("run", "-a", agent, f"RUN: {command}{waiting}")
    top = Path(wait_until(lambda: boss.task("1").get("worktree")))
    wait_until((top / "began").exists)

    boss("send", "1", MESSAGE + waiting)
    boss("messages", "1", "--now", "1")
    wait_until(lambda: MESSAGE in json.dumps(model_requests(boss)))
    (top / "go").touch()
    boss("wait", "1")

    heard = json.dumps(turns_requests(boss)[-1])
    assert heard.count(MESSAGE) == boss("logs", "1").stdout.count(MESSAGE) == 1
    assert ("arrives while you work" in heard) == steers
    assert (top / "finished").exists() or not steers
    assert boss.task("1")["runCount"] == 1


@pytest.mark.parametrize(
    ("agent", "planner", "worker"),
    [
        ("claude", "opus", "sonnet"),
        ("codex", CODEX_PLANNER, "gpt-5.5"),
        ("gemini", "gemini-2.5-pro", "gemini-2.5-flash"),
        ("opencode", "mock/large", "mock/small"),
    ],
)
def test_the_plan_and_the_work_each_have_their_model(boss, agent, planner, worker):  # noqa: F811
    ADD[agent](boss)
    # Only Claude Code has no model in its settings, to which the others go back.
    work = ("--model", worker) if agent == "claude" else ()
    boss.up()("run", "-a", agent, "--plan-only", "--plan-model", planner, *work, "SAY: A plan.")
    wait_until(lambda: turns_requests(boss))
    boss.wait_for("1", state="TASK_STATE_NEEDS_INPUT")
    planned, plan = len(turns_requests(boss)), boss.task("1")["pendingApproval"]["detail"]

    boss("approve", "1")
    boss("wait", "1")

    requests = turns_requests(boss)
    models = [request.get("model") or request["path"] for request in requests]
    # In between, Codex has the planner summarise the conversation.
    for name, used in ((planner, models[:planned]), (worker, models[planned:][-1:])):
        assert used and all(name.removeprefix("mock/") in model for model in used), models
    assert json.dumps(f"The approved plan:\n\n{plan}")[1:-1] in json.dumps(requests[-1])


@pytest.mark.parametrize(("agent", "field"), [("claude", "output_config"), ("codex", "reasoning")])
def test_the_effort_reaches_the_model_in_every_run(boss, agent, field):  # noqa: F811
    ADD[agent](boss)

    boss.up()("run", "-a", agent, "--effort", "low", "SAY: One.")
    boss("wait", "1")
    boss("send", "1", "SAY: Two.")
    boss("wait", "1")
    boss("send", "1", "--effort", "high", "SAY: Three.")
    boss("wait", "1")

    assert [r[field]["effort"] for r in turns_requests(boss)] == ["low", "low", "high"]
