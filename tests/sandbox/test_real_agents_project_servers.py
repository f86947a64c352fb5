"""The real agents use the MCP servers that their project names."""

import json
import sys
from pathlib import Path

import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.sandbox.test_project_servers import FILES
from tests.support import probing_server
from tests.support.checks import require, require_program
from tests.support.real_agents import ADD, beside_the_model, model_requests, serving
from tests.support.repositories import make_repository, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PORT = 8123
TOOLS = {
    "claude": "mcp__project-{}__look",
    "codex": "mcp__project_{}/look",
    "gemini": "mcp_project-{}_look",
    "opencode": "project-{}_look",
}
SETTINGS = f"""
[mcp_servers.docs]
command = "python server.py"

[mcp_servers.web]
url = "http://localhost:{PORT}/mcp"
"""


@pytest.fixture
def boss(boss):
    """A sandboxing instance, with the server for the url beside the model."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss.sandboxed = True
    boss.configure("[agents.gemini]\npass_api_key = true")
    for tool in ("id", "sed", "grep", "uname"):
        (boss.bin / tool).symlink_to(require_program(tool))
    (boss.bin / "python").symlink_to(sys.executable)
    make_repository(boss.work, FILES | {".shiftboss.toml": SETTINGS})
    write(Path(boss.environment["HOME"]), {"diary": "private"})
    with serving(boss, PORT, probing_server.Handler), beside_the_model(boss):
        yield boss
        boss.close()


@pytest.mark.parametrize("agent", ADD)
def test_it_calls_them_unasked_in_a_sandboxed_worktree_and_asks_at_ask(boss, agent):
    ADD[agent](boss)
    docs, web = (f"CALL: {TOOLS[agent].format(name)} {{}}" for name in ("docs", "web"))
    boss.up()("project", "allow", "--host", f"localhost:{PORT}")

    boss("run", "-a", agent, "--unattended", "--env", "DOCS_TOKEN=terces-gnol-a", f"{docs}\n{web}")
    boss("wait", "1")

    heard = json.dumps(model_requests(boss))
    assert "folder=1 diary=False proxy=True token=a-long-secret" in heard, boss("logs", "1").stdout
    assert "seen-over-http" in heard, boss("logs", "1").stdout

    boss("run", "-a", agent, "--access", "ask", docs)
    boss.wait_for("2", state="TASK_STATE_NEEDS_INPUT")
    assert "folder=2" not in json.dumps(model_requests(boss))
    boss("approve", "2")
    boss("wait", "2")
    assert "folder=2" in json.dumps(model_requests(boss))
