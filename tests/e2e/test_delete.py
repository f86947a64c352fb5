"""`shiftboss delete`, on a whole Shiftboss."""

import signal
import subprocess
from pathlib import Path

import pytest

from shiftboss_common.processes import signals
from tests.support.checks import wait_until
from tests.support.repositories import branches, make_repository
from tests.support.searching import files_with

SECRET = "hunter2swordfish"


def test_delete_lists_what_goes_and_leaves_no_secret_in_the_home(boss):
    repo = make_repository(boss.work / "shop")
    boss.up()
    run = ("run", "-a", "shell", "--worktree", "-C", repo)
    boss(*run, f"echo {SECRET}; echo {SECRET} >leak")
    boss(*run, "--after", "1", "echo more >more")
    boss("wait", "1", "2")

    unasked = boss("delete", "1", "2", status=1)
    boss("delete", "2", "22", "--yes", status=1)
    needed = boss("delete", "1", "--yes", status=1)
    done = boss("delete", "1", "2", "--yes")

    assert "unmerged changes to 1 file" in unasked.stderr and "add --yes" in unasked.stderr
    assert "needed by task 2" in needed.stderr
    assert (done.stdout, done.stderr) == ("", "Deleted task 2.\nDeleted task 1.\n")
    assert files_with(boss.home, SECRET) == []
    assert branches(repo) == {"main"}
    assert boss("delete", "1").stderr == "Task 1 was already deleted.\n"


@pytest.mark.slow
def test_a_deletion_that_is_killed_halfway_is_finished_at_the_next_start(boss):
    begun = boss.work / "begun"
    teardown = f"[ -e {begun} ] || {{ echo >{begun}; sleep 5; }}"
    repo = make_repository(boss.work / "shop", {".shiftboss.toml": f'teardown = "{teardown}"'})
    boss.up()
    boss("wait", boss.shell(f"echo {SECRET}; echo {SECRET} >leak", "--worktree", "-C", repo))
    command = [boss.program, "delete", "1", "--yes"]

    with subprocess.Popen(command, env=boss.environment, stderr=subprocess.DEVNULL) as deleting:
        wait_until(begun.exists)
        signals.send(deleting, signal.SIGKILL)
    boss.kill("runner")
    boss.kill("server")
    boss.up()

    wait_until(lambda: not boss.json("delete", "1")["pending"])
    wait_until(lambda: not files_with(boss.home, SECRET))
    assert branches(repo) == {"main"}


@pytest.mark.slow
def test_tasks_from_before_an_upgrade_leave_no_text_in_a_database_or_its_copy(boss):
    home = Path(__file__).parents[1] / "released/0.1.0/home.tar.gz"
    subprocess.run(["tar", "-xzf", home], cwd=boss.home, check=True)
    boss.serve("server")
    with boss.http() as http:
        tasks = http.get("/v1/tasks", params={"showArchived": True}).json()["tasks"]
    tasks = [task for task in tasks if not task["orchestrator"]]
    prompt = max((task["prompt"].splitlines()[0] for task in tasks), key=len)
    assert any("before-upgrade" in file for file in files_with(boss.home, prompt))

    boss("delete", *(task["id"] for task in tasks), "--yes")

    wait_until(lambda: not [file for file in files_with(boss.home, prompt) if ".db" in file])
