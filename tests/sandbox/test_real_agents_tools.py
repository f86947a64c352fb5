"""The real agents use Shiftboss's own MCP servers from inside a sandbox."""

import json
from pathlib import Path

import pytest

from shiftboss_desktops.providers.guest import layout
from tests.e2e.test_desktop_tools import TOOL_NAMES, typing
from tests.e2e.test_orchestrator import START_TASK
from tests.sandbox.test_real_agents import ANOTHER_USER, ROOT, boss  # noqa: F401 - A fixture.
from tests.support.checks import require_program, wait_until
from tests.support.real_agents import ADD

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.mark.parametrize(
    ("agent", "user"),
    [("claude", ROOT), ("codex", ROOT), ("gemini", ANOTHER_USER), ("opencode", ANOTHER_USER)],
)
def test_it_types_on_its_desktop_and_starts_a_task_as_an_orchestrator(boss, agent, user):  # noqa: F811
    ADD[agent](boss)
    for name in (layout.X_SERVERS[0], "openbox", "xterm"):
        (boss.bin / name).symlink_to(require_program(name))
    name = TOOL_NAMES[agent]
    script = [
        f"CALL: {name.format('type')} " + typing("echo Hello >typed\n"),
        f"CALL: {name.format('screenshot')} " + json.dumps({"wait": 3}),
    ]
    chore = json.dumps({"prompt": "Tidy up.", "title": "Chore", "needs": ["gpu"]})

    boss.up()("run", "-a", agent, "--desktop", "--unattended", "\n".join(script))
    boss("wait", "1")
    wait_until(lambda: not boss.json("desktop", "ls")["desktops"])
    boss("orchestrator", "start", "-a", agent, f"CALL: {START_TASK[agent]} {chore}")
    boss("wait", "2")

    typist, orchestrator, started = map(boss.task, "123")
    assert Path(typist["worktree"], "typed").read_text() == "Hello\n"
    assert started["title"] == "Chore"
    for task in (typist, orchestrator):
        assert task["sandboxed"] and not task.get("blocked")
