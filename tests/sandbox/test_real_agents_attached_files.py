"""The real agents get attached images, and read attached files without asking."""

import base64
import json
import re

import pytest

from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support.artifacts import png
from tests.support.checks import wait_until
from tests.support.real_agents import ADD, model_requests

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

READ = {
    "claude": ("Read", "file_path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
}


@pytest.mark.parametrize("sandbox", ["--sandbox", "--no-sandbox"])
@pytest.mark.parametrize("agent", ADD)
def test_its_model_gets_an_image_and_the_text_of_a_file(boss, tmp_path, agent, sandbox):  # noqa: F811
    ADD[agent](boss)
    (shot := tmp_path / "shot").write_bytes(png())
    (log := tmp_path / "my app.log").write_text("The-disk-is-full\n")
    files = "--attach", shot, "--attach", log
    # The strictest access. The first turn waits, so that the second can name this run's file.
    script = "ESCALATE: mkdir waits"

    def heard():
        return json.dumps(model_requests(boss))

    boss.up()("run", "-a", agent, sandbox, "--access", "ask", *files, script)
    boss.wait_for("1", state="TASK_STATE_NEEDS_INPUT")
    assert base64.b64encode(png()).decode() in heard()
    assert "The-disk-is-full" not in heard()
    path = re.search(r"- (/[^(]*my app.log) ", heard())[1]
    tool, argument = READ.get(agent, ("", ""))
    read = f"CALL: {tool} {json.dumps({argument: path})}" if tool else f"RUN: cat '{path}'"
    shot.write_bytes(png("red"))
    boss("send", "1", "--attach", shot, read)
    boss("approve", "1")

    wait_until(lambda: "The-disk-is-full" in heard() or "input" in boss("ps").stdout)
    assert "The-disk-is-full" in heard(), boss("show", "1").stdout
    assert base64.b64encode(png("red")).decode() in heard()
    boss("wait", "1")
