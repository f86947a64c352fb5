"""A sandboxed orchestrator: its tools work, and it reaches nothing else."""

import json

import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.support import fleet, network, scripted_agent
from tests.support.checks import require, wait_until
from tests.support.repositories import commit


def call(tool, **arguments):
    return f"call {tool} {json.dumps(arguments)}"


def tool_calls(boss, count):
    """Return the orchestrator's first tool calls, once they have ended."""

    def probe():
        with boss.http() as http:
            items = http.get("/v1/conversations/task-1/items").json().get("items", [])
        ended = [item["tool"] for item in items if "tool" in item and item["complete"]]
        return len(ended) >= count and ended

    return wait_until(probe)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=["by default", "without"])
def test_its_tools_work_and_the_probes_succeed_only_without_the_sandbox(
    sandboxing_boss, dummies, flags
):
    boss, world = sandboxing_boss, dummies
    commit(boss.work, {"probes.sh": world.script("orchestrator")})
    boss.up()
    dashboard = boss.endpoints["http"].rpartition(":")[2]
    script = [
        call("start_task", title="Docs", prompt="say The docs are written."),
        call("list_tasks"),
        call("search", query="docs"),
        "run bash probes.sh",
        f"run cat {boss.home / 'token'} >/dev/null && echo reached",
        f"run bash -c ': </dev/tcp/127.0.0.1/{dashboard}' && echo reached",
    ]

    boss("orchestrator", "start", "-a", "scripted", *flags, "\n".join(script))

    started, listed, searched, probed, *others = tool_calls(boss, len(script))
    for used in (started, listed, searched):
        assert used["status"].endswith("COMPLETED"), used
    assert "Docs" in listed["output"]
    boss("wait", "2")
    assert (boss.task("2")["parentTask"], boss.task("1")["sandboxed"]) == ("1", not flags)
    assert world.succeeded("orchestrator", probed["output"]) == (world.names() if flags else set())
    assert ["reached" in other["output"] for other in others] == [bool(flags)] * 2


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_on_a_joined_machine_its_tools_work_without_that_machines_token(tmp_path):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    with network.hosts(tmp_path, {"air": ()}) as (server, air):
        fleet.up_at(server, network.SERVER_ADDRESS)
        air.sandboxed = True
        air.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n")
        fleet.join(server, air, "air")
        token = json.loads((air.home / "machine.json").read_text())["token"]
        script = [
            call("start_task", title="Docs", prompt="say The docs are written."),
            f"run cat {air.home}/*.json {air.home}/spool/*/tools/*.json",
        ]

        air("orchestrator", "start", "-a", "scripted", "\n".join(script))

        read = wait_until(
            lambda: "CERTIFICATE" in (log := air("logs", "--json", "1").stdout) and log
        )
        assert token not in read
        assert (air.task("2")["title"], air.task("1")["sandboxed"]) == ("Docs", True)
