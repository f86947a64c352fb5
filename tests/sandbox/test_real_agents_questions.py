"""The real agents ask questions from a sandbox, and their models receive the answers."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import tomlkit

from tests.sandbox.test_agents import write
from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support import asking_server
from tests.support.browser import PHONE, button
from tests.support.checks import wait_until
from tests.support.outside import from_outside
from tests.support.questions import asking, heard, tool_call
from tests.support.real_agents import ADD

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

# How each agent hands the second choice, with a note, to its model.
CHOSEN = {
    "claude": r"=\"SQLite\" notes: with WAL",
    "codex": r"[\"SQLite\",\"user_note: with WAL\"]",
}
DEPLOY = {"claude": "mcp__asking__deploy", "codex": "mcp__asking/deploy"}


@pytest.mark.parametrize("agent", CHOSEN)
def test_a_question_is_answered_at_once_or_after_a_pause_or_by_nobody(boss, agent):  # noqa: F811
    ADD[agent](boss)
    boss.up()

    id = asking(boss, agent, tool_call(agent))
    assert "  |   2. SQLite: Use SQLite." in boss("show", id).stdout
    assert "a yes does not answer" in boss("approve", id, status=1).stderr
    boss("approve", id, "--answer", "2: with WAL")
    boss("wait", id)
    assert heard(boss, CHOSEN[agent])
    assert "arning" not in boss("logs", id).stdout

    id = asking(boss, agent, tool_call(agent))
    boss("pause", id)
    boss.wait_for(id, state="TASK_STATE_PAUSED")
    boss("approve", id, "--answer", "Redis, as before")
    boss("resume", id)
    boss("wait", id)
    assert heard(boss, r"Question: <data>\"Which database?\"</data>\nAnswer: Redis, as before")

    script = f"{tool_call(agent)}\nWRITE: db.txt sqlite\nSAY: Assumed: SQLite will do."
    id = boss("run", "-a", agent, "--unattended", "--check", "true", script).stdout.strip()
    boss("wait", id)
    review = boss("review", id).stdout
    assert heard(boss, "Nobody is there to answer questions")
    assert "Asked: Which database?" in review and "  Assumed: SQLite will do." in review
    assert [one["ready"] for one in boss.json("review")["reviews"] if one["task"]["id"] == id] == [
        False
    ]


@pytest.mark.parametrize("agent", CHOSEN)
def test_a_question_is_answered_from_the_dashboard_on_a_phone(boss, visitors, agent):  # noqa: F811
    ADD[agent](boss)
    boss.up()
    id = asking(boss, agent, tool_call(agent))

    with from_outside(boss) as dashboard:
        page = visitors.log_in(dashboard, viewport=PHONE)
        page.get_by_role("radio", name="SQLite").check()
        page.get_by_label("Your own answer, or a note").fill("with WAL")
        button(page, "Answer").click()
        boss("wait", id)
        page.close()

    assert boss.task(id)["sandboxed"]
    assert heard(boss, CHOSEN[agent])


@pytest.mark.parametrize("agent", DEPLOY)
def test_an_mcp_servers_form_is_filled_in(boss, agent):  # noqa: F811
    ADD[agent](boss)
    home = Path(boss.environment["HOME"])
    script = shutil.copy(asking_server.__file__, home)
    server = {"asking": {"command": str(Path(sys.executable).resolve()), "args": [script]}}
    if agent == "claude":
        write(home / ".claude.json", json.dumps({"mcpServers": server}))
    else:
        config = home / ".codex/config.toml"
        config.write_text(f"{config.read_text()}\n{tomlkit.dumps({'mcp_servers': server})}")
    boss.up()

    # In its mode for full access, Codex declines a form by itself.
    id = asking(boss, agent, "--access", "ask", f"CALL: {DEPLOY[agent]} {{}}")
    boss("approve", id)  # The call of the tool.
    questions = wait_until(lambda: boss.task(id).get("pendingApproval", {}).get("questions"))
    given = {"region": "America", "Replicas": "3", "notify: Tell the team": "no"}
    boss("approve", id, *(f"--answer={given[one['text']]}" for one in questions))
    boss("wait", id)

    assert heard(boss, "The reply: accept [('notify', False), ('region', 'us'), ('replicas', 3)]")


def test_codex_works_on_while_its_question_is_open_and_then_gets_the_answer(boss):  # noqa: F811
    ADD["codex"](boss)
    boss.up()
    asked = json.dumps({"questions": [{"title": "Which port?", "options": ["80", "8080"]}]})

    id = asking(boss, "codex", "--model", "gpt-6.2-sol", f"CALL: request_user_input_async {asked}")
    assert boss.task(id)["pendingApproval"]["asynchronous"]
    boss("approve", id, "--answer", "8080")
    boss("wait", id)

    assert heard(boss, r"Question: <data>\"Which port?\"</data>\nAnswer: 8080")
