"""A sandboxed task's desktop: it works, and is no way out."""

import json
import select
import socket
from pathlib import Path

import pytest

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_common.errors import FailedPrecondition
from shiftboss_desktops.providers.guest import layout
from shiftboss_runner.sandbox.desktops import check
from tests.e2e.test_desktops import desktops, once, removing_desktops
from tests.support.checks import require_program, wait_until
from tests.support.repositories import commit, write
from tests.support.screens import vncdo

PROGRAMS = (layout.X_SERVERS[0], "openbox", "xterm", "xprop", "vncconfig")
BOTH = pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=["by default", "without"])
# Without a sandbox the terminal has a folder and variables of its own, but it can take the agent's.
AS_THE_AGENT = """\
agent=$(xprop -root AGENT); agent=/proc/${agent##* }
cd -P $agent/cwd && mapfile -d '' variables <$agent/environ
env "${variables[@]}" bash probes.sh >printed
>done
"""


@pytest.fixture
def equipped(sandboxing_boss):
    for name in PROGRAMS:
        (sandboxing_boss.bin / name).symlink_to(require_program(name))
    with removing_desktops(sandboxing_boss):
        yield sandboxing_boss


def typing(line):
    return "call type " + json.dumps({"text": f"{line}\n"})


def run(boss, *options, script):
    return boss("run", "-a", "scripted", "--desktop", *options, "\n".join(script)).stdout.strip()


@pytest.mark.slow
@pytest.mark.timeout(300)
@BOTH
def test_each_probe_typed_into_the_terminal_succeeds_only_without_the_sandbox(
    equipped, dummies, flags
):
    boss, world = equipped, dummies
    commit(boss.work, {"probes.sh": world.script("desktop"), "as-the-agent.sh": AS_THE_AGENT})
    script = [
        "run xprop -root -f AGENT 32c -set AGENT $PPID",
        typing(f"bash {boss.work / 'as-the-agent.sh'}"),
        "wait done",
    ]

    boss("wait", id := run(boss.up(), "--unattended", *flags, script=script))

    printed = Path(boss.task(id)["worktree"], "printed").read_text()
    assert world.succeeded("desktop", printed) == (world.names() if flags else set())


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_agent_its_check_and_a_person_use_it_also_after_a_restart(equipped):
    boss = equipped
    write(boss.home, {"skills/log-in/SKILL.md": "Knock twice."})
    script = [
        "call screenshot",
        typing(f"cat {boss.home}/desktops/skills/1/log-in/SKILL.md >typed; >first"),
        "wait second",
    ]
    options = "--desktop", "--skill", "log-in", "--check", "xprop -root _NET_ACTIVE_WINDOW"
    id = run(boss.up(), *options, script=script)
    wait_until((boss.work / "first").exists)
    assert (boss.work / "typed").read_text() == "Knock twice."

    boss("desktop", "stop", "1", "--yes")
    once(boss, "STOPPED")
    started = boss.json("desktop", "start", "1")
    (desktop,) = once(boss, "RUNNING")

    def has_typed():  # Keys are lost until the new terminal has the focus.
        keys = "key", "enter", "type", "touch second", "key", "enter"
        vncdo(desktop["vncPort"], started["vncPassword"], *keys)
        return (boss.work / "second").exists()

    wait_until(has_typed)
    boss("wait", id)
    with boss.http() as http:
        assert "is 1280x800 pixels" in http.get(f"/v1/conversations/task-{id}/items").text
    assert boss.task(id)["checkResult"]["passed"]
    wait_until(lambda: not desktops(boss))


@pytest.mark.slow
@BOTH
def test_the_x_server_connects_to_a_port_only_without_the_sandbox(equipped, flags):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"run vncconfig -connect 127.0.0.1:{server.getsockname()[1]}"
        script = [command, "run xprop -root _NET_SUPPORTING_WM_CHECK >seen"]
        equipped.up()("wait", run(equipped, *flags, script=script))

        assert "window id" in (equipped.work / "seen").read_text()
        assert bool(select.select([server], [], [], 0)[0]) == bool(flags)


@pytest.mark.slow
def test_a_shell_task_has_it_too_and_keeps_its_output_and_exit_code(equipped):
    command = "xprop -root _NET_SUPPORTING_WM_CHECK; exit 7"
    id = equipped.up().shell(command, "--desktop", "--sandbox")

    equipped("wait", id, status=None)

    task = equipped.task(id)
    assert (task["sandboxed"], task["exitCode"]) == (True, 7)
    assert "window id" in task["lastMessage"] and "\n" not in task["lastMessage"].strip()


@pytest.mark.parametrize("provider", ["local", "container"])
def test_a_sandboxed_run_is_refused_a_desktop_that_was_made_for_no_sandbox(provider):
    with pytest.raises(FailedPrecondition, match="made for a task without a sandbox; retry"):
        check(Desktop(provider=provider), is_sandboxed=True)
