"""The released version is upgraded to this checkout while it runs a command and an agent."""

import subprocess

import pytest

from tests.e2e.test_install import instance
from tests.e2e.test_restart import RUNNING, SCRIPTED, finish, run_counts, starts
from tests.e2e.test_supervision import crash_and_return
from tests.support import installing
from tests.support.checks import wait_until
from tests.support.repositories import git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

RELEASED_COMMIT = "22553b6"  # Version 0.1.0.


def test_running_tasks_finish_across_an_upgrade_from_the_release(tmp_path_factory, tmp_path):
    venv = tmp_path_factory.mktemp("venv")
    source = installing.export_commit(RELEASED_COMMIT, tmp_path_factory.mktemp("released"))
    program = installing.install(source.as_uri(), venv, constraints=source / "constraints.txt")
    wheel = installing.as_wheel(tmp_path_factory.mktemp("build"))
    began, go = tmp_path / "began", tmp_path / "go"
    script = f"run touch {began}\nwait {go}\nedit made.txt hello\\n\nsay done"

    with instance(tmp_path, program) as boss:
        boss.sandboxed = True  # The default, since the release knows no [sandbox] table.
        boss.configure(SCRIPTED)
        endpoints = boss.up().endpoints
        agent = boss("run", "-a", "scripted", "--access", "full", script).stdout.strip()
        command = boss.held("job")
        boss.wait_for(command, state=RUNNING)
        wait_until(began.exists)

        installing.install_over(wheel, venv)
        restart = boss.background("restart", stderr=subprocess.PIPE)

        # The old runner ends the agent's turn, checks it and commits it, with its files replaced.
        assert any(f"waits for task {agent}" in line for line in restart.stderr), boss.logs()
        go.touch()
        assert finish(restart).endswith("Restarted the runner.\n")
        assert (starts(boss, "server"), starts(boss, "runner")) == (2, 2)
        assert boss.endpoints == endpoints

        # The new runner adopts the command from the old version's keeper.
        boss.release("job")
        assert run_counts(boss, agent, command) == {agent: 1, command: 1}
        wait_until(lambda: "job began\njob ended\n" in boss("logs", command).stdout)
        assert boss.task(agent)["checkResult"]["passed"]
        boss("merge", agent)
        assert git(boss.work, "show", "main:made.txt") == "hello"

        wait_until(lambda: boss.running("supervisor"))
        crash_and_return(boss, "runner")
        boss("wait", boss.shell("true"))
