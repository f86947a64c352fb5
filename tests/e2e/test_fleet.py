"""A server that runs nothing itself, and runners that share no file and no network with it."""

import contextlib
import json
import os
from collections import Counter

import pytest

from shiftboss_common.text.units import GIB
from tests.support import fleet, network, scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import CALM_LOAD
from tests.support.memory_group import MemoryGroup
from tests.support.repositories import branches, files_at, git, make_repository

AGENT = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
LOAD = CALM_LOAD.replace("50ms", "500ms")
RUNNING = "TASK_STATE_RUNNING"


@contextlib.contextmanager
def fleet_of(folder, machines, *, launchers=None, lost_after="10m"):
    """The first machine has the repository, and the log-in."""
    launchers = dict.fromkeys(machines, ()) | (launchers or {})
    with network.hosts(folder, launchers) as (server, home, *others):
        scheduler = f'[scheduler]\nlost_after = "{lost_after}"\n'
        server.configure(scheduler, load=LOAD, machine="max_running = 0")
        fleet.up_at(server, network.SERVER_ADDRESS)
        for host, (name, settings) in zip((home, *others), machines.items(), strict=True):
            host.configure(AGENT, load=LOAD, machine=f"sleeps = false\n{settings}")
            fleet.join(server, host, name, login=host is home)
        make_repository(home.work)
        yield server, home, *others


def start(home, *script):
    return home("run", "-a", "scripted", "\n".join(script)).stdout.strip()


def said(home, id):
    """Return the agent's messages and the commands' output, as they are stored."""
    items = home.json("logs", id)["items"]
    return [
        item[kind]["text"]
        for item in items
        for kind in ("assistant", "commandOutput")
        if kind in item
    ]


def test_an_agents_commit_on_another_machine_merges_at_home(tmp_path):
    with fleet_of(tmp_path, {"air": "max_running = 0", "mini": ""}) as (_, air, _mini):
        id = start(
            air, "edit a.txt made", "run git add a.txt && git commit -qm Add", "edit b.txt left"
        )
        air("wait", id)

        task = air.task(id)
        assert task["machine"] == "mini" and "Started on mini, " in task["placementNote"]
        assert "+made" in air("diff", id).stdout
        air("merge", id)
        assert files_at(air.work, "main") == {"README", "a.txt", "b.txt"}
        assert "Ada: Add" in git(air.work, "log", "--format=%an: %s")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_sixty_tasks_spread_by_load_and_needs(tmp_path):
    slots = "max_running = 4\n"
    machines = {"air": slots, "gpu": f'{slots}capabilities = ["cuda"]', "small": slots}
    with (
        MemoryGroup("small", 1 * GIB) as small,
        fleet_of(tmp_path, machines, launchers={"small": small.launcher}) as (_, air, *_others),
    ):
        options = ("run", "-a", "shell", "--worktree", "--memory", "600MiB", "--from", "-")
        command = 'sleep 1; echo "task $SHIFTBOSS_TASK_ID" | tr a-z A-Z >out; cat out\n'
        air(*options, input=command * 45)
        air(*options, "--needs", "cuda", input=command * 15)
        for ids in (range(first, first + 10) for first in range(1, 61, 10)):
            air("wait", *ids)

        tasks = air.json("ps", "--all")["tasks"]
        spread = Counter(task["machine"] for task in tasks)
        assert {task["machine"] for task in tasks if task["needs"]} == {"gpu"}
        # With as many slots as the others, the small one has memory for one task at a time.
        assert spread.total() == 60 and 0 < spread["small"] < min(spread["air"], spread["gpu"])
        assert {task["runCount"] for task in tasks} == {1}
        wait_until(lambda: len(branches(air.work)) == 61)
        for task in tasks:
            assert git(air.work, "show", f"{task['branch']}:out") == f"TASK {task['id']}"
        wait_until(lambda: air.json("find", "--kind", "output", "TASK ")["total"] == 60)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_partition_loses_nothing_and_only_one_run_counts(tmp_path):
    machines, gate = {"air": "max_running = 0", "mini": "", "rented": ""}, tmp_path / "gate"
    with fleet_of(tmp_path, machines, lost_after="5s") as (server, air, mini, rented):
        air("drain", "rented")
        on_mini = (
            "edit early.txt 1",
            "run git add early.txt && git commit -qm Early",
            f"wait {gate}",
            "edit late.txt 2",
            "say cut off",
            f"run touch {tmp_path}/written",
            f"wait {tmp_path}/never",
        )
        # Only on mini is the other machine's folder empty.
        id = start(air, *(f"unless {rented.home} {line}" for line in on_mini))
        wait_until(
            lambda: any("Early" in git(d, "log", "--all") for d in server.home.glob("depots/*.git"))
        )
        air("undrain", "rented")
        mini.cut_off()
        gate.touch()
        wait_until((tmp_path / "written").exists)

        air("wait", id)
        mini.reconnect()

        aside = f"{air.task(id)['branch']}-from-mini"
        wait_until(lambda: aside in branches(air.work))
        wait_until(lambda: "cut off" in said(air, id))
        task = air.task(id)
        assert (task["machine"], task["runCount"]) == ("rented", 2)
        assert task["state"] == "TASK_STATE_SUCCEEDED" and said(air, id).count("cut off") == 1
        assert files_at(air.work, task["branch"]) == {"README", "early.txt"}
        assert files_at(air.work, aside) == {"README", "early.txt", "late.txt"}
        wait_until(lambda: not list(mini.home.glob("spool/*")))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_cut_a_killed_runner_and_a_drain_lose_no_task_and_no_output(tmp_path):
    machines = {"air": "max_running = 0", "mini": "", "rented": ""}
    with fleet_of(tmp_path, machines) as (_, air, mini, _rented):
        air("drain", "rented")
        for name in "abc":
            os.mkfifo(tmp_path / name)
        steps = "; ".join(f"cat {tmp_path / name}" for name in "abc")
        command = air.shell(steps, "--worktree")
        air.wait_for(command, state=RUNNING)
        mini.cut_off()
        (tmp_path / "a").write_text("while cut off\n")
        mini.kill("runner")
        (tmp_path / "b").write_text("with no runner\n")
        mini.reconnect()
        mini("up", "-d")

        agent = start(air, "edit draft.txt uncommitted", f"wait {tmp_path}/turn", "say first turn")
        air.wait_for(agent, state=RUNNING)
        air("undrain", "rented")
        air("drain", "mini", "--move")
        air("send", agent, "run cat draft.txt >copy.txt")
        (tmp_path / "turn").touch()
        (tmp_path / "c").write_text("drained\n")
        air("wait", agent, command)

        expected = "while cut off\nwith no runner\ndrained\n"
        wait_until(lambda: "".join(said(air, command)) == expected)
        assert (air.task(command)["machine"], air.task(command)["runCount"]) == ("mini", 1)
        assert air.task(agent)["machine"] == "rented"
        assert "Moved from mini to rented." in air("logs", agent).stdout
        air("merge", agent)
        assert (air.work / "copy.txt").read_text() == "uncommitted"
