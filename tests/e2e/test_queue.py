"""The queue, as someone at a terminal uses it. The machine has two slots."""

import subprocess

import pytest

from tests.support.checks import wait_until

RUNNING = "TASK_STATE_RUNNING"


@pytest.fixture(scope="module")
def running_boss(shared_boss):
    shared_boss.configure(machine="max_running = 2")
    return shared_boss.up()


@pytest.fixture
def boss(running_boss):
    yield running_boss
    running_boss("cancel", "--all")


def queue(boss, text, *flags):
    return boss("run", "-a", "shell", "--from", "-", *flags, input=text).stdout.split()


@pytest.mark.slow
def test_a_workspace_of_one_runs_its_tasks_by_priority(boss):
    boss("workspace", "create", "narrow", "--max-running", 0)
    levels = ("background", "normal", "blocking")
    plan = "".join(f'[[task]]\nprompt = "echo {p} >> order"\npriority = "{p}"\n' for p in levels)
    background, normal, blocking = queue(boss, plan, "-w", "narrow")
    assert "is now urgent, and waits" in boss("priority", normal, "urgent").stderr
    rows = boss("ps", "-w", "narrow").stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [normal, blocking, background]

    boss("workspace", "set", "narrow", "--max-running", 1)
    boss("wait")

    assert (boss.work / "order").read_text().split() == ["normal", "blocking", "background"]


def test_a_chain_waits_out_a_failure_and_goes_on_after_a_retry(boss):
    build, ship = queue(
        boss,
        '[[task]]\nname = "build"\nprompt = "cat mended"\n'
        '[[task]]\nprompt = "touch wrong"\nafter = "build"\n',
    )
    boss("wait", build, status=1)
    waiting = boss.background("wait", ship, stderr=subprocess.PIPE)
    assert f"`shiftboss retry {build}`" in waiting.stderr.readline()
    boss("edit", ship, "--prompt", "touch shipped")

    (boss.work / "mended").touch()
    boss("retry", "--state", "failed")

    assert waiting.stderr.read() == f"Task {ship} succeeded.\n"
    assert (boss.work / "shipped").exists()


def test_one_end_releases_one_task_that_waits_for_any(boss):
    running = boss.held("any")
    first, second = queue(boss, "sleep 600\nsleep 600\n", "--after-any")

    boss.release("any")

    assert boss.wait_for(first, state=RUNNING)["releasedBy"] == running
    assert boss.task(second)["waitCode"] == "WAIT_CODE_AFTER_ANY"


def test_a_bad_file_or_a_dry_run_queues_nothing(boss):
    before = boss.json("ps")["totalSize"]
    file = boss.work / "tasks.toml"
    task = '[[task]]\nname = "{}"\nprompt = "true"\nafter = [{}]\n'.format

    def refusal(text):
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return boss.refusal("run", "-a", "shell", "--from", file)

    cycle = refusal(task("ok", "") + task("hen", '"egg"') + task("egg", '"hen"'))
    assert "cycle" in cycle and "hen after egg" in cycle
    assert 'tasks.toml, line 5: There is no task "999"' in refusal(task("a", "") + task("b", 999))
    dry = boss("run", "-a", "shell", "--from", "-", "--dry-run", input="one\ntwo\nthree\n").stdout
    assert (dry.count("start on laptop"), dry.count("2 of 2 slots")) == (2, 1)
    assert boss.json("ps")["totalSize"] == before


def test_a_project_has_a_limit_and_needs(boss):
    app = boss.work / "app"
    app.mkdir()
    (app / ".shiftboss.toml").write_text('needs = ["abacus"]')
    first, second = queue(boss, "sleep 600\nsleep 600\n", "-C", app)
    assert "abacus (from .shiftboss.toml)" in boss("project", "show", app).stdout
    assert boss.task(first)["waitCode"] == "WAIT_CODE_NEEDS"

    boss("project", "set", app, "--needs", "loom", "--max-running", 1)
    assert "loom (set by hand)" in boss("project", "list").stdout
    (app / ".shiftboss.toml").unlink()
    boss("project", "set", app, "--needs", "none")

    boss.wait_for(first, state=RUNNING)
    assert boss.task(second)["waitCode"] == "WAIT_CODE_PROJECT_LIMIT"


def test_pausing_everything_starts_nothing_and_resuming_goes_on(boss):
    held, other, waiting = boss.held("nap"), *queue(boss, "sleep 600\ntrue\n")
    wait_until(lambda: "nap began" in boss("logs", held).stdout)

    boss("pause", "--all", "--for", "tomorrow", "--reason", "going home")

    for id in (held, other):
        boss.wait_for(id, state="TASK_STATE_PAUSED")
    assert boss.task(waiting)["runCount"] == 0
    assert boss("ps", "--state", "paused").stdout.count("09:00: going home") == 3

    boss("resume", "--all")
    boss.release("nap")
    boss("wait", held, waiting)

    assert "nothing changed" in boss("resume", other).stderr
    shown = boss("show", held).stdout
    assert "by a person: going home" in shown and "resumed after" in shown
    assert boss.task(held)["runCount"] == 1
