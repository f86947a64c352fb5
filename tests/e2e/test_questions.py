"""An agent's questions are answered at a terminal and through the MCP server."""

import json
import re

import pytest

from tests.e2e.test_attach import Terminal
from tests.e2e.test_mcp import connected
from tests.support import scripted_agent
from tests.support.questions import CLAUDE, CODEX, TOOL, elicit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def boss(shared_boss):
    agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}"
    shared_boss.configure(agent, machine="max_running = 16")
    return shared_boss.up()


def asking(boss, script):
    id = boss("run", "-a", "scripted", "--memory", "1MiB", script).stdout.strip()
    boss.wait_for(id, state="TASK_STATE_NEEDS_INPUT")
    return id


def response(boss, id):
    boss("wait", id)
    return json.loads(boss.task(id)["lastMessage"])


def test_approve_alone_asks_each_question_and_again_after_a_slip(boss):
    id = asking(boss, elicit(CLAUDE))

    with Terminal(boss, command="approve") as terminal:
        terminal.expect("[a]nswer, [n]o, [s]kip, [q]uit")
        terminal.type("a\n", "Answer 1:")
        terminal.type("1,2\n", "takes only one choice")
        terminal.type("sqlite\n", "Answer 2:")
        terminal.type("1, 3\n", "2: CSV, XML")
        terminal.expect("Send these answers?")
        terminal.type("y\n", "No task needs input.")

    assert response(boss, id)["content"] == {"question_0": "SQLite", "question_1": ["CSV", "XML"]}


def test_an_empty_line_and_a_bulk_approval_leave_a_question_open(boss):
    id, other = asking(boss, elicit(CODEX)), asking(boss, "ask true")

    with Terminal(boss, id, command="approve") as terminal:
        terminal.expect("Your answer:")
        terminal.type("\n", "Nothing was sent")
    assert "a yes does not answer" in boss("approve", id, other, status=1).stderr

    boss("wait", other)
    assert "asks for an answer: Which database?" in boss("ps").stdout
    boss("deny", id)
    assert "Decide by yourself" in response(boss, id)["content"]["db_note"]


def test_the_mcp_server_answers_an_agent_and_leaves_a_tools_form_to_a_person(boss, tmp_path):
    id, form = asking(boss, elicit(CODEX)), asking(boss, elicit(TOOL))

    with connected(boss) as tools:
        read = tools("read_task", task=id)
        given = {"questions_id": re.search("Its questions_id: (.*)", read)[1], "answers": ["2"]}
        assert "2. SQLite: Use SQLite." in read
        assert "no such questions" in tools.refusal(
            "answer_questions", task=id, **given | {"questions_id": "earlier"}
        )
        assert "waits for a person" in tools.refusal(
            "answer_questions", task=form, questions_id=f"{form}.1.1", answers=["1", "1", ""]
        )
        (token := tmp_path / "token").write_text(boss("token", "create", "--role", "viewer").stdout)
        with connected(boss, SHIFTBOSS_TOKEN_FILE=str(token)) as viewers:
            assert "role viewer" in viewers.refusal("answer_questions", task=id, **given)
        tools("answer_questions", task=id, **given)

    assert response(boss, id)["content"] == {"db": "SQLite"}
    boss("cancel", form)
