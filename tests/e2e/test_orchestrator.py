"""An orchestrator at work, through the CLI and its own MCP server."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.passkeys import add_rule_at, enrol_at
from tests.support.real_agents import ADD, bridge_to_server

START_TASK = {
    "claude": "mcp__shiftboss-tasks__start_task",
    "codex": "mcp__shiftboss_tasks/start_task",
    "gemini": "mcp_shiftboss-tasks_start_task",
    "opencode": "shiftboss-tasks_start_task",
}


@pytest.fixture
def boss_up(boss):
    boss.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n")
    return boss.up()


def get(boss, path):
    with boss.http() as http:
        return http.get(path).raise_for_status().json()


def conversations(boss):
    """Return what the agent was told, as a list of turns for each conversation, oldest first."""
    folder = Path(boss.environment["HOME"], ".scripted-agent")
    files = sorted((f for f in folder.glob("scripted-*") if not f.suffix), key=os.path.getmtime)
    return [[json.loads(line) for line in f.read_text().split("\n")[:-1]] for f in files]


def all_told(boss):
    return "\n".join(turn for turns in conversations(boss) for turn in turns)


def once_idle(boss, having_heard):
    def probe():
        return re.search(having_heard, all_told(boss)) and is_idle(boss)

    wait_until(probe)


def is_idle(boss):
    return get(boss, "/v1/workspaces/default/orchestrator")["state"].endswith("IDLE")


def start_task(title, command, **more):
    return "call start_task " + json.dumps(
        {"title": title, "prompt": command, "agent": "shell", **more}
    )


@pytest.mark.slow
def test_it_splits_a_job_hears_the_tasks_finish_and_goes_on_from_the_digest_alone(boss_up):
    boss = boss_up
    os.mkfifo(boss.work / "gate")
    job = [
        "say The secret word is heron.",
        start_task("Schema", "cat gate; echo schema made"),
        start_task("Docs", "echo docs written"),
        start_task("Client", "echo client built", after=["Schema"]),
    ]
    boss("settings", "set", "--orchestrator-fresh-start", "50000")
    boss("orchestrator", "start", "-a", "scripted", "--access", "full", "\n".join(job))
    once_idle(boss, "Docs.* finished")

    tasks = boss.json("ps", "--all")["tasks"]
    assert sorted((t["title"], t["parentTask"], t["after"]) for t in tasks) == [
        *(("Client", "1", ["2"]), ("Docs", "1", []), ("Schema", "1", []))
    ]
    assert boss.json("orchestrator", "show")["recentStartCount"] == 3
    boss("orchestrator", "send", "usage 1 1 60000")
    once_idle(boss, "usage 1 1")
    boss.release("gate")
    once_idle(boss, "Client.* finished.*client built")

    _, (opening, *_) = conversations(boss)
    assert "heron" not in opening
    assert "Your brief and the digest above are current; carry on from them." in opening
    assert "grew to 60,000 tokens" in opening
    digest = opening[opening.index("# Where things stand") : opening.index("News of")]
    assert all(words in digest for words in ("Schema", "schema made", "docs written", "Client"))

    logs = boss("orchestrator", "logs").stdout
    assert "\n> usage 1 1 60000" in logs
    assert "system> News of your workspace" in logs
    assert "starts afresh from its brief" in logs
    first_items = [get(boss, f"/v1/conversations/task-{id}/items")["items"][0] for id in "12"]
    assert [item["origin"] for item in first_items] == ["ORIGIN_SYSTEM", "ORIGIN_ORCHESTRATOR"]
    assert "archived" not in boss("ps", "--all").stderr
    assert "Stopped the orchestrator" in boss("cancel", "1").stderr
    assert "is stopped" in boss.refusal("orchestrator", "send", "Hello?")


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["server"], ["server", "runner"]], ids="+".join)
def test_a_kill_loses_no_event_and_an_idle_orchestrator_has_no_process_and_no_turn(
    boss_up, victims
):
    boss = boss_up
    boss("orchestrator", "start", "-a", "scripted", f"once wait {boss.work / 'end'}")
    wait_until(lambda: "once wait" in all_told(boss))
    [token] = [path.read_text() for path in boss.home.glob("spool/*/token")]
    for name in ("before", "during"):  # A command that ends at once may never be seen to start.
        boss.wait_for(boss.held(name), state="TASK_STATE_RUNNING")
    boss.release("before")
    boss("wait", "2")
    for victim in victims:
        boss.kill(victim)
    boss.release("during")
    (boss.work / "end").touch()
    boss.up()
    once_idle(boss, "during ended")

    told = re.findall(r"^- Task (\d) .*?</data> (started|finished)", news_in(boss), re.M)
    assert told == [("2", "started"), ("3", "started"), ("2", "finished"), ("3", "finished")]
    runs = boss.task("1")["runCount"]
    boss("down")
    boss.up()
    boss("orchestrator", "set", "--instructions", "Be brief.")
    assert not any("scripted_agent" in " ".join(p.cmdline()) for p in boss.processes())
    boss("orchestrator", "send", "Still there?")
    once_idle(boss, "(?s)Be brief.*Still there")
    assert boss.task("1")["runCount"] == runs + 1
    stored = [path for path in boss.home.rglob("*") if path.is_file() and path.name != "token"]
    assert [path for path in stored if token.encode() in read(path)] == []


def news_in(boss):
    return "\n".join(t.partition("News of")[2] for turns in conversations(boss) for t in turns)


def read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:  # A run's folder can be removed at any moment.
        return b""


@pytest.mark.slow
def test_it_reads_a_signed_rule_at_its_next_turn_and_keeps_its_later_steps_on_the_board(boss_up):
    boss = boss_up
    boss("workspace", "create", "web")
    job = start_task("Polish", "echo polished", column="later")
    boss("orchestrator", "start", "-w", "web", "-a", "scripted", "--access", "full", job)
    boss("wait", "1")
    add_rule_at(boss, enrol_at(boss), "Never touch billing.", "web")
    assert boss.task("1")["runCount"] == 1

    release = "call update_card " + json.dumps({"task": "polish", "column": "next"})
    boss("orchestrator", "send", "-w", "web", release)
    wait_until(lambda: "polished" in news_in(boss))

    [(first, second, *later)] = conversations(boss)
    assert second.index("- Rule 1: Never touch billing.") < second.index(release)
    assert not any("billing" in turn for turn in (first, *later))
    assert re.search("the orchestrator +later +next", boss("board", "show", "2").stdout)
    assert boss.json("orchestrator", "show", "-w", "web")["recentStartCount"] == 1


@pytest.mark.slow
def test_a_message_can_interrupt_its_turn(boss_up):
    boss_up("orchestrator", "start", "-a", "scripted", "wait /never")
    wait_until(lambda: "wait /never" in all_told(boss_up))
    boss_up("orchestrator", "send", "--now", "Think again.")
    once_idle(boss_up, "Think again")

    assert [len(turns) for turns in conversations(boss_up)] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ADD)
def test_a_real_agent_has_the_tools_and_needs_no_approval_for_them(boss, agent):
    ADD[agent](boss)
    boss.up()
    call = json.dumps({"prompt": "Tidy up.", "title": "Chore", "needs": ["gpu"], "agent": agent})
    script = f"CALL: {START_TASK[agent]} {call}"
    with bridge_to_server(boss):
        boss("orchestrator", "start", "-a", agent, "--access", "ask", script)
        boss("wait", "1")

    assert [(t["title"], t["access"]) for t in boss.json("ps")["tasks"]] == [
        ("Chore", "ACCESS_ASK")
    ]
