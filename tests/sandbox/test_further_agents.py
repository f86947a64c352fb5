"""The real Copilot CLI, Qwen Code and Mistral Vibe, in a sandbox and with a mock model."""

import json
import time
from pathlib import Path

import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.e2e.test_real_agents import run
from tests.sandbox.test_agents import write
from tests.support import mock_model, real_agents, repositories
from tests.support.checks import require, require_program
from tests.support.real_agents import DUMMY_KEY, MODEL_URL, model_requests, set_model_fault

pytestmark = [pytest.mark.slow, pytest.mark.timeout(480)]

QWEN_SETTINGS = {
    "modelProviders": {
        "openai": [
            {"id": name, "baseUrl": f"{MODEL_URL}/v1", "envKey": "MOCK_KEY"}
            for name in ("small", "large")
        ]
    },
    "env": {"MOCK_KEY": DUMMY_KEY},
    "security": {"auth": {"selectedType": "openai"}},
    "model": {"name": "small"},
}
VIBE_CONFIG = f"""\
active_model = "small"
providers = [{{ name = "mock", api_base = "{MODEL_URL}/v1", api_key_env_var = "MISTRAL_API_KEY" }}]
models = [
    {{ name = "small", provider = "mock", alias = "small" }},
    {{ name = "large", provider = "mock", alias = "large" }},
]
"""


@pytest.fixture(params=["copilot", "qwen", "vibe"])
def agent(request):
    return request.param


@pytest.fixture
def boss(boss, agent):
    """An instance with the agent on its PATH, and no log-in."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss.sandboxed = True
    boss.configure(f"[agents.{agent}]")
    tools = [real_agents.require_tool(name) for name in (agent, "node")]
    for tool in (*tools, *(Path(require_program(name)) for name in ("id", "sed", "grep", "uname"))):
        (boss.bin / tool.name).symlink_to(tool)
    repositories.make_repository(boss.work)
    with real_agents.beside_the_model(boss):
        yield boss
        boss.close()


def settled(boss, id, state):
    """Return the task once it has ended or needs input, and check its state."""
    # On a busy machine these agents take longer to start than `wait_until` waits.
    while (task := boss.task(id))["state"].endswith(("QUEUED", "STARTING", "RUNNING")):
        time.sleep(2)
    assert task["state"] == f"TASK_STATE_{state}", f"{task}\n{boss('logs', id).stdout}"
    return task


def log_in(boss, agent):
    home = Path(boss.environment["HOME"])
    if agent == "copilot":
        provider = {"BASE_URL": f"{MODEL_URL}/v1", "API_KEY": DUMMY_KEY}
        boss.environment |= {f"COPILOT_PROVIDER_{key}": value for key, value in provider.items()}
        boss.environment |= {"COPILOT_MODEL": "small", "COPILOT_ALLOW_ALL": "true"}
    elif agent == "qwen":
        write(home / ".qwen/settings.json", json.dumps(QWEN_SETTINGS))
    else:
        write(home / ".vibe/config.toml", VIBE_CONFIG)
        write(home / ".vibe/.env", f"MISTRAL_API_KEY={DUMMY_KEY}\n")


def test_a_task_is_done_unattended_and_its_conversation_goes_on(boss, agent):
    log_in(boss, agent)
    home = Path(boss.environment["HOME"])
    write(home / "diary", "private\n")
    write(home / ".copilot/config.json", '{"copilotTokens": {"github": "private"}}')
    boss.environment["GH_TOKEN"] = "private"
    boss.up()
    # An error in its output would count as blocked, and only what the agent itself lacks should.
    look = "RUN: (cat ~/diary ~/.copilot/config.json; env) > seen 2>&1; echo memory-$((8 * 9))"

    id = run(boss, agent, "--unattended", script=[look])
    first = settled(boss, id, "SUCCEEDED")
    top = Path(first["worktree"])
    boss("send", id, f"WRITE: {top}/notes.txt written")
    settled(boss, id, "SUCCEEDED")
    before = len(model_requests(boss))
    boss("send", id, "SAY: Third.")

    task = settled(boss, id, "SUCCEEDED")
    assert "private" not in (top / "seen").read_text()
    assert (top / "notes.txt").read_text() == "written\n"
    assert not task.get("blocked")
    assert task["agentConversationId"] == first["agentConversationId"]
    heard = json.dumps(model_requests(boss)[before:])
    assert "memory-72" in heard and "notes.txt" in heard
    assert task["lastMessage"] == "Third."
    calls = 5
    assert sum(bool(request.get("tools")) for request in model_requests(boss)) == calls
    tokens = [int(task["usage"][kind]) for kind in ("inputTokens", "outputTokens")]
    assert tokens == [calls * mock_model.INPUT_TOKENS, calls * mock_model.OUTPUT_TOKENS]


def test_it_asks_and_goes_on_after_a_denial(boss, agent):
    log_in(boss, agent)
    boss.up()
    script = ["RUN: touch wanted", f"WRITE: {boss.work}/unwanted.txt hello"]

    id = run(boss, agent, "--access", "ask", "--in-place", script=script)

    asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert (asked["kind"], asked["command"]) == ("APPROVAL_KIND_COMMAND", "touch wanted")
    assert not (boss.work / "wanted").exists()
    boss("approve", id)
    asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert (asked["kind"], asked["title"]) == ("APPROVAL_KIND_EDIT", "Edit unwanted.txt")
    assert "+hello" in asked["detail"]
    boss("deny", id)
    assert settled(boss, id, "SUCCEEDED")["lastMessage"] == mock_model.ANSWER
    assert [(boss.work / name).exists() for name in ("wanted", "unwanted.txt")] == [True, False]


def test_it_plans_without_changing_anything_and_then_has_full_access(boss, agent):
    log_in(boss, agent)
    boss.up()
    options = ("--plan-only", "--access", "full", "--in-place", "--model", "large")

    id = run(boss, agent, *options, script=["RUN: touch early", "PLAN: Paint it blue."])

    plan = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    # Copilot stops at the denial, and the mock's answer to the reminder is then its plan.
    text = mock_model.ANSWER if agent == "copilot" else "Paint it blue."
    assert (plan["kind"], plan["detail"].strip()) == ("APPROVAL_KIND_PLAN", text)
    boss("approve", id)
    settled(boss, id, "SUCCEEDED")
    boss("send", id, "RUN: touch painted")
    settled(boss, id, "SUCCEEDED")
    assert [(boss.work / name).exists() for name in ("early", "painted")] == [False, True]
    assert model_requests(boss)[-1]["model"] == "large"


@pytest.mark.parametrize("agent", ["qwen", "vibe"])  # Copilot offers its model no such tool.
def test_its_questions_are_answered_with_choices_or_words(boss, agent):
    log_in(boss, agent)
    boss.up()
    options = [{"label": label, "description": "A colour."} for label in ("Red", "Blue")]
    questions = [
        {"question": f"Which {part}?", "header": part, "options": options, "multiSelect": several}
        for part, several in (("walls", True), ("door", False))
    ]

    id = run(
        boss, agent, script=[f"CALL: ask_user_question {json.dumps({'questions': questions})}"]
    )

    asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
    assert asked["kind"] == "APPROVAL_KIND_QUESTION"
    assert [question["text"] for question in asked["questions"]] == ["Which walls?", "Which door?"]
    boss("approve", id, "--answer", "1,2", "--answer", "bare oak")
    settled(boss, id, "SUCCEEDED")
    results = [m for r in model_requests(boss) for m in r["messages"] if m["role"] == "tool"]
    assert "Red, Blue" in str(results[0]) and "bare oak" in str(results[0])


@pytest.mark.parametrize(("fault", "words"), [("quota", "usage limit"), ("key", "not logged in")])
def test_a_limit_or_a_bad_key_makes_the_task_wait(boss, agent, fault, words):
    log_in(boss, agent)
    boss.up()
    # Vibe would try again for minutes, unless it is told to wait longer than that.
    set_model_fault(boss, "limit" if (agent, fault) == ("vibe", "quota") else fault)

    id = run(boss, agent, script=["SAY: hello"])

    while words not in (task := boss.task(id)).get("waitReason", ""):
        assert "endTime" not in task, task
        time.sleep(2)


def test_doctor_tells_whether_it_is_logged_in(boss, agent):
    def states():
        checks = json.loads(boss("doctor", "--json", status=None).stdout)["checks"]
        return {check["check"]: check["state"] for check in checks if check["subject"] == agent}

    assert states()["log-in"] == "fault"
    log_in(boss, agent)
    assert states() == dict.fromkeys(("installed", "starts", "log-in", "sandbox"), "ok")
