"""Tasks, agents and people at work on a real desktop, through the CLI."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from PIL import Image, ImageChops

from shiftboss_common.processes import signals
from tests.e2e.test_desktops import equipped  # noqa: F401 - A fixture.
from tests.e2e.test_real_agents import settled
from tests.support import scripted_agent
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.real_agents import ADD, bridge_to_desktop, model_requests
from tests.support.screens import vncdo

pytestmark = pytest.mark.usefixtures("prepared", "equipped")

TOOL_NAMES = {
    "claude": "mcp__shiftboss-desktop__{}",
    "codex": "mcp__shiftboss_desktop/{}",
    "gemini": "mcp_shiftboss-desktop_{}",
    "opencode": "shiftboss-desktop_{}",
}


@pytest.fixture
def prepared(boss, monkeypatch):
    """Always name the scripted agent in config.toml, and pretend that the user runs Wayland."""
    agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
    configure = boss.configure
    monkeypatch.setattr(boss, "configure", lambda text: configure(text + agent))
    boss.environment["WAYLAND_DISPLAY"] = "wayland-0"


def run(boss, agent, *options, script):
    return boss("run", "-a", agent, "--desktop", *options, "\n".join(script)).stdout.strip()


def typing(text):
    return json.dumps({"text": text})


@pytest.mark.slow
def test_an_agent_types_into_the_terminal_and_sees_the_screen_change(boss):
    (boss.home / "skills" / "log-in").mkdir(parents=True)
    (boss.home / "skills" / "log-in" / "SKILL.md").write_text("Knock twice.")
    typed = boss.work / "typed"
    script = [
        "call screenshot",
        'call click {"x": 300, "y": 300}',
        "call type " + typing(f"seq 12; echo 'Grüße, World!' >{typed}"),
        'call key {"key": "enter"}',
        f"wait {typed}",
        "call screenshot",
        'call key {"key": "entre"}',
        "env WAYLAND_DISPLAY",
        f"wait {boss.work / 'go on'}",
    ]
    check = "xprop -root _NET_SUPPORTING_WM_CHECK"
    options = "--screen", "900x600", "--skill", "log-in", "--check", check

    id = run(boss, "scripted", *options, script=script)
    named = wait_until(lambda: re.search(r"- (/\S+/log-in)", boss("logs", id).stdout))
    assert Path(named[1], "SKILL.md").read_text() == "Knock twice."
    (boss.work / "go on").touch()
    boss("wait", id)

    assert typed.read_text() == "Grüße, World!\n"
    pictures = sorted(Path(boss.environment["HOME"]).glob(".scripted-agent/picture-*"))
    before, after = map(Image.open, pictures)
    _, top, _, bottom = ImageChops.difference(before, after).getbbox()
    assert (after.size, bottom - top > 12 * 12) == ((900, 600), True)
    log = boss("logs", id).stdout
    for words in ('did you mean "enter"?', "WAYLAND_DISPLAY is unset"):
        assert words in log
    assert boss.task(id)["checkResult"]["passed"]
    assert {path.name for path in boss.work.iterdir()} == {"typed", "go on"}
    boss("export", id, "-o", "talk.md")
    kept = {path.read_bytes() for path in boss.work.glob("talk.md.files/*")}
    assert kept == {path.read_bytes() for path in pictures}


@pytest.mark.slow
def test_an_agent_that_asks_may_look_and_has_its_tools_again_after_a_pause(boss):
    typed = boss.work / "typed"
    script = ["call screenshot", "later call screenshot", "call type " + typing(f">{typed}\n")]
    id = run(boss, "scripted", "--access", "ask", script=script)

    asked = boss.wait_for(id, state="TASK_STATE_NEEDS_INPUT")["pendingApproval"]
    assert asked["title"] == "mcp__shiftboss-desktop__type"
    boss("pause", "--now", id)
    boss.wait_for(id, state="TASK_STATE_PAUSED")
    boss("resume", id)
    boss("deny", id, status=None)
    boss("wait", id)

    assert len(list(Path(boss.environment["HOME"]).glob(".scripted-agent/picture-*"))) == 2
    assert not typed.exists()


@pytest.mark.slow
def test_a_person_takes_a_screenshot_and_opens_the_desktop_in_a_viewer(boss):
    assert boss("desktop", "create", "qa", "--screen", "800x600").stdout == "1\n"
    boss("desktop", "screenshot", "qa", "--width", 400)
    assert Image.open(boss.work / "qa.png").size == (400, 300)

    opened = boss.background(
        "desktop", "open", "qa", "--vnc", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    port = int(opened.stdout.readline().rpartition(":")[2])
    password = opened.stdout.readline().split()[-1]
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as replies:
        link.sendall(b"RFB 003.008\n\2" + bytes(16))
        assert replies.read().endswith(b"The password is wrong.")
    assert vncdo(port, password, "capture", boss.work / "seen.png").returncode == 0
    assert Image.open(boss.work / "seen.png").size == (800, 600)
    with socket.create_connection(("127.0.0.1", port)) as link:
        assert link.recv(3) == b"RFB"
        signals.send(opened, signal.SIGINT)
        remarks = opened.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (opened.returncode, remarks.splitlines()[1:]) == (
        0,
        ["A VNC client gave a wrong password."],
    )

    boss("desktop", "stop", "qa")
    assert "desktop start qa" in boss.refusal("desktop", "open", "qa")


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("agent", ADD)
def test_a_real_agent_uses_the_tools_as_far_as_its_access_goes(boss, agent):
    ADD[agent](boss)
    typed, name = boss.work / "typed", TOOL_NAMES[agent]
    script = [
        f"CALL: {name.format('screenshot')} {{}}",
        f"CALL: {name.format('type')} " + typing(f"echo Hello >>{typed}\n"),
        f"CALL: {name.format('screenshot')} " + json.dumps({"wait": 3}),
    ]
    with bridge_to_desktop(boss):
        boss("wait", run(boss, agent, "--unattended", script=script))
        assert typed.read_text() == "Hello\n"
        assert "iVBORw0KGgo" in json.dumps(model_requests(boss)), "the model is shown a PNG"

        id = run(boss, agent, "--access", "ask", script=script)
        asked = settled(boss, id, "NEEDS_INPUT")["pendingApproval"]
        assert "type" in asked["title"]
        boss("cancel", id)
    assert typed.read_text() == "Hello\n"
