"""The real Qwen Code and Mistral Vibe ask questions, and their models receive the answers."""

import pytest

from tests.sandbox.test_further_agents import boss, log_in  # noqa: F401 - A fixture.
from tests.support.questions import asking, heard, tool_call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.mark.parametrize("agent", ["qwen", "vibe"])
def test_a_question_needs_an_answer_even_with_full_access(boss, agent):  # noqa: F811
    log_in(boss, agent)
    boss.up()

    id = asking(boss, agent, "--access", "full", "--sandbox", tool_call(agent))
    boss("approve", id, "--answer", "2: with WAL")
    boss("wait", id)

    assert heard(boss, "SQLite; with WAL")
