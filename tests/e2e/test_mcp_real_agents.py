"""Each real agent gets the tools by the line in the docs, and calls them for the mock model."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import real_agents
from tests.support.real_agents import ADD, require_tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

DOCS = Path(__file__).parents[2] / "docs" / "orchestrator.md"
TOOL_NAMES = {
    "claude": "mcp__shiftboss__{}",
    "codex": "mcp__shiftboss/{}",
    "gemini": "mcp_shiftboss_{}",
    "opencode": "shiftboss_{}",
}


def own_command(agent):
    """Claude's and Codex's own programs come with their adapters."""
    program = require_tool(agent)
    if agent == "claude":
        return [next(program.parents[1].glob("@anthropic-ai/claude-agent-sdk-*/claude"))]
    return [program] if agent == "opencode" else [require_tool("node"), program.with_name(agent)]


def follow_the_docs(boss, agent):
    line = re.search(rf"\| `{agent} (mcp add .*)` \|", DOCS.read_text())[1]
    command = real_agents.isolated(boss, *own_command(agent), *shlex.split(line))
    subprocess.run(
        command, env=boss.environment, cwd=boss.work.parent, stdin=subprocess.DEVNULL, check=True
    )
    if agent == "codex":
        path = Path(boss.environment["HOME"], ".codex", "config.toml")
        table = "[mcp_servers.shiftboss]\n"
        more = re.search("```toml\n([^`]*)", DOCS.read_text())[1]
        path.write_text(path.read_text().replace(table, table + more))


@pytest.mark.parametrize("agent", ADD)
def test_an_agent_starts_a_child_and_reads_it(boss, agent):
    ADD[agent](boss)
    (boss.bin / "shiftboss").symlink_to(boss.program)
    follow_the_docs(boss, agent)
    boss.up()
    calls = {
        "start_task": {"prompt": "printf hello >greeting", "agent": "shell", "title": "Greet"},
        "read_task": {"task": "greet"},
    }
    script = [f"CALL: {TOOL_NAMES[agent].format(n)} {json.dumps(a)}" for n, a in calls.items()]

    with real_agents.bridge_to_server(boss):
        id = boss("run", "-a", agent, "--access", "full", "\n".join(script)).stdout.strip()
        boss("wait", id)

    heard = json.dumps(real_agents.model_requests(boss))
    assert "Agent: shell, with full access" in heard, boss("logs", id).stdout
    boss("wait", child := int(id) + 1)
    assert (boss.work / "greeting").read_text() == "hello"
    assert boss.task(child)["parentTask"] == id
