"""The real agents, queued through the CLI. Only the model behind them is a mock."""

import json
import time
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

from shiftboss_runner.host.profiles import BUILT_IN
from tests.support import mock_model, model_apis
from tests.support.checks import wait_until
from tests.support.real_agents import (
    ADD,
    DUMMY_KEY,
    add_codex,
    edit_and_find,
    model_requests,
    set_model_fault,
)

# What to give --model, what the model's API then hears, and how Shiftboss shows it.
MODELS = {
    "claude": ("opus", "claude-opus-5-5", "Opus 5.5"),
    "codex": ("gpt-6.1-sol", "gpt-6.1-sol", None),
    "gemini": ("gemini-2.5-pro", "gemini-2.5-pro", None),
    "opencode": ("mock/large", "large", None),
}


def test_codex_edits_a_file_asks_for_a_command_and_its_output_is_found(boss):
    add_codex(boss)
    boss.up()

    edits_unasked_and_asks_for_a_command(boss, "codex")


@pytest.mark.slow
@pytest.mark.timeout(480)
@pytest.mark.parametrize("agent", ADD)
def test_a_night_with(boss, agent):
    ADD[agent](boss)
    boss.up()

    assert edit_and_find(boss, agent)["lastMessage"] == mock_model.ANSWER
    edits_unasked_and_asks_for_a_command(boss, agent)
    asks_for_an_edit_and_takes_a_denial(boss, agent)
    plans_without_changing_anything(boss, agent)
    remembers_after_a_pause(boss, agent)
    uses_the_model_that_it_is_given(boss, agent)
    is_parked_by_a_usage_limit(boss, agent)


def run(boss, agent, *options, script):
    return boss("run", "-a", agent, *options, "\n".join(script)).stdout.strip()


def fetched(boss, id):
    """Fetch over HTTP, since running the CLI in a loop would take CPU time from the agent."""
    url = f"{boss.endpoints['http']}/v1/tasks/{id}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {boss.token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def settled(boss, id, state):
    """Return the task once it has stopped starting or running, and check its state."""

    def probe():
        time.sleep(0.1)
        task = fetched(boss, id)
        return not task["state"].endswith(("QUEUED", "STARTING", "RUNNING")) and task

    task = wait_until(probe)
    assert task["state"] == f"TASK_STATE_{state}", task
    return task


def edits_unasked_and_asks_for_a_command(boss, agent):
    command = 'git init -q made; echo "an answer-$((7 * 8))"'
    id = run(boss, agent, script=[f"WRITE: {boss.work}/plain.txt hello", f"ESCALATE: {command}"])

    asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert (asked["kind"], asked["command"]) == ("APPROVAL_KIND_COMMAND", command)
    assert (boss.work / "plain.txt").read_text() == "hello\n"
    assert not (boss.work / "made").exists()
    boss("approve", id)

    task = settled(boss, id, "SUCCEEDED")
    assert (boss.work / "made").is_dir()
    assert int(task["usage"]["outputTokens"]) >= model_apis.OUTPUT_TOKENS
    assert ("costUsd" in task["usage"]) == (agent in ("claude", "opencode"))
    wait_until(lambda: "an answer-56" in boss("logs", id).stdout)


def asks_for_an_edit_and_takes_a_denial(boss, agent):
    id = run(boss, agent, "--access", "ask", script=[f"WRITE: {boss.work}/unwanted.txt hello"])

    asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert (asked["kind"], asked["title"]) == ("APPROVAL_KIND_EDIT", "Edit unwanted.txt")
    assert asked["detail"] == "--- /dev/null\n+++ unwanted.txt\n@@ -0,0 +1 @@\n+hello\n"
    boss("deny", id)

    assert settled(boss, id, "SUCCEEDED")["lastMessage"] == mock_model.ANSWER
    assert not (boss.work / "unwanted.txt").exists()


def plans_without_changing_anything(boss, agent, named=None):
    # Gemini is given no shell to try, and OpenCode's model ends its turn when it finds none.
    first = {"gemini": ["WRITE: plan.md Paint it blue."], "opencode": []}
    script = [*first.get(agent, ["RUN: touch early"]), "PLAN: Paint it blue."]
    id = run(boss, named or agent, "--plan-only", "--access", "full", script=script)

    plan = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert (plan["kind"], plan["detail"].strip()) == ("APPROVAL_KIND_PLAN", "Paint it blue.")
    assert not (boss.work / "early").exists()
    boss("approve", id)
    settled(boss, id, "SUCCEEDED")

    boss("send", id, "RUN: touch painted")
    settled(boss, id, "SUCCEEDED")
    assert (boss.work / "painted").exists()


def remembers_after_a_pause(boss, agent):
    script = ["RUN: echo memory-$((8 * 9))", "RUN: touch began; sleep 300"]
    id = run(boss, agent, "--access", "full", script=script)
    wait_until((boss.work / "began").exists)
    boss("pause", id, "--now")
    paused = settled(boss, id, "PAUSED")
    before = len(model_requests(boss))

    boss("resume", id)

    task = settled(boss, id, "SUCCEEDED")
    assert task["agentConversationId"] == paused["agentConversationId"]
    heard = [json.dumps(request) for request in model_requests(boss)[before:]]
    assert any("memory-72" in text and "You were interrupted" in text for text in heard)


def uses_the_model_that_it_is_given(boss, agent):
    given, heard, shown = MODELS[agent]
    before = len(model_requests(boss))

    task = settled(boss, run(boss, agent, "--model", given, script=["SAY: hello"]), "SUCCEEDED")

    assert any(heard in f"{r['path']} {r.get('model')}" for r in model_requests(boss)[before:])
    assert task["modelDisplayName"] == shown if shown else task["modelDisplayName"]
    if agent != "gemini":  # It takes any name, and leaves the rest to its vendor.
        task = settled(boss, run(boss, agent, "--model", "oracle", script=["hello"]), "FAILED")
        assert f'{agent} does not offer the model "oracle"; use ' in task["endReason"]
        assert given in task["endReason"]


def is_parked_by_a_usage_limit(boss, agent):
    set_model_fault(boss, "limit")
    earliest = datetime.now(UTC) + timedelta(seconds=model_apis.RESET_SECONDS - 60)
    # A zone of its own, since Codex gives the time of day without one.
    id = run(boss, agent, "--env", "TZ=Asia/Kathmandu", script=["SAY: hello"])

    task = settled(boss, id, "PAUSED")
    assert "limit" in task["waitReason"]
    if agent != "opencode":  # OpenCode does not report the reset time.
        until = datetime.fromisoformat(task["pause"]["until"])
        assert earliest <= until <= earliest + timedelta(minutes=5)
    boss.wait_for(run(boss, agent, script=["SAY: next"]), waitCode="WAIT_CODE_USAGE_LIMIT")


@pytest.mark.slow
@pytest.mark.timeout(480)
@pytest.mark.parametrize("agent", ADD)
def test_under_another_name_it_keeps_to_the_access(boss, agent):
    [built_in] = (profile for profile in BUILT_IN if profile.name == agent)
    command = [str(ADD[agent](boss)), *built_in.command[1:]]
    boss.configure(f"[agents.second]\ncommand = {json.dumps(command)}")
    boss.up()
    write = f"WRITE: {boss.work}/unwanted.txt hello"

    id = run(boss, "second", "--access", "ask", "--unattended", script=[write])

    assert settled(boss, id, "SUCCEEDED")["lastMessage"] == mock_model.ANSWER
    assert not (boss.work / "unwanted.txt").exists()
    plans_without_changing_anything(boss, agent, named="second")


@pytest.mark.slow
def test_codex_takes_its_command_and_an_inherited_key_from_the_settings(boss):
    elsewhere = add_codex(boss, logged_in=False).rename(boss.work.parent / "my codex")
    boss.environment["OPENAI_API_KEY"] = DUMMY_KEY
    command = json.dumps([str(elsewhere)])
    boss.configure(f"[agents.codex]\ncommand = {command}\npass_api_key = true")
    boss.up()

    assert edit_and_find(boss, "codex")["state"] == "TASK_STATE_SUCCEEDED"


@pytest.mark.slow
def test_codex_that_is_not_logged_in_says_so_and_bills_no_inherited_key(boss):
    add_codex(boss, logged_in=False)
    boss.environment["OPENAI_API_KEY"] = DUMMY_KEY
    boss.up()

    id = run(boss, "codex", "--access", "full", script=["RUN: touch ran"])

    sentence = boss.wait_for(id, waitCode="WAIT_CODE_LOG_IN")["waitReason"]
    assert "codex is not logged in" in sentence
    assert "`codex login`" in sentence
    assert "pass_api_key" in sentence
    assert not (boss.work / "ran").exists()
