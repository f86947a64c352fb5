"""Real desktops in their queue, across a crash of the server."""

import contextlib

import pytest

from shiftboss_desktops.providers.guest import layout
from tests.support.checks import require_program, wait_until
from tests.support.screens import vncdo

LIMIT_OF_TWO = "[desktops]\nmax_running = 2\n"


def desktops(boss):
    with boss.http() as http:
        return http.get("/v1/desktops").json()["desktops"]


def once(boss, *states):
    """Return all the desktops, once they have these states."""

    def probe():
        found = desktops(boss)
        now = tuple(desktop["state"].removeprefix("DESKTOP_STATE_") for desktop in found)
        assert "FAILED" in states or "FAILED" not in now, found
        return now == states and [found]

    return wait_until(probe)[0]


@contextlib.contextmanager
def removing_desktops(boss):
    """Remove the desktops afterwards, since they outlive `down`."""
    try:
        yield
    finally:
        boss("up", "-d", "--port", 0, "--http-port", 0, status=None)
        for desktop in desktops(boss):
            boss("desktop", "rm", desktop["id"], status=None)
        wait_until(lambda: not desktops(boss))


@pytest.fixture
def equipped(boss):
    for name in (layout.X_SERVERS[0], "openbox", "xterm", "xprop"):
        (boss.bin / name).symlink_to(require_program(name))
    boss.configure(LIMIT_OF_TWO)
    with removing_desktops(boss.up()):
        yield boss


def five_in_line_across_a_crash(boss):
    """`boss` is up, on any provider, with a limit of two and no desktops."""
    made = [boss.json("desktop", "create", name) for name in "abcde"]
    before = once(boss, "RUNNING", "RUNNING", "QUEUED", "QUEUED", "QUEUED")
    assert [desktop["queuePosition"] for desktop in before] == [0, 0, 1, 2, 3]
    assert before[2]["stateMessage"] == "laptop is at its limit of 2 running desktops"

    boss.kill("server")
    picture = boss.work / "a.png"
    assert vncdo(before[0]["vncPort"], made[0]["vncPassword"], "capture", picture).returncode == 0
    boss.up()
    assert desktops(boss) == before

    boss("desktop", "stop", "b")
    once(boss, "RUNNING", "STOPPED", "RUNNING", "QUEUED", "QUEUED")
    boss("desktop", "start", "b")
    boss("desktop", "stop", "a")
    boss.kill("server")  # While the one stops, or the next starts.
    boss.up()
    once(boss, "STOPPED", "QUEUED", "RUNNING", "RUNNING", "QUEUED")
    boss("desktop", "rm", "c")
    once(boss, "STOPPED", "QUEUED", "RUNNING", "RUNNING")
    boss("desktop", "stop", "d")
    once(boss, "STOPPED", "RUNNING", "STOPPED", "RUNNING")


@pytest.mark.slow
def test_two_of_five_run_and_the_rest_start_in_order_across_a_crash(equipped):
    five_in_line_across_a_crash(equipped)


@pytest.mark.slow
def test_a_task_waits_for_its_desktop_runs_on_it_and_frees_it(equipped):
    for name in "ab":
        equipped("desktop", "create", name)
    id = equipped.shell("xprop -root _NET_SUPPORTING_WM_CHECK", "--desktop")
    wait_until(lambda: "number 1 in line" in equipped.task(id)["waitReason"])

    equipped("desktop", "stop", "a")

    equipped("wait", id)
    assert "window id" in equipped("logs", id).stdout
    once(equipped, "STOPPED", "RUNNING")


@pytest.mark.slow
def test_down_names_the_desktops_that_go_on_and_force_takes_those_of_tasks(equipped):
    equipped("desktop", "create", "mine")
    id = equipped.shell("sleep 600", "--desktop")
    wait_until(lambda: equipped.task(id)["state"] == "TASK_STATE_RUNNING")

    assert equipped.json("down", "--force") == {"endedTasks": [id], "runningDesktops": ["mine"]}

    assert [folder.name for folder in (equipped.home / "desktops" / "local").iterdir()] == ["1"]
    assert "Desktops go on running: mine." in equipped.up()("down").stderr


@pytest.mark.slow
def test_without_the_programs_it_says_what_to_install(boss):
    boss.up()("desktop", "create", "web", status=None)

    wait_until(lambda: "apt-get install tigervnc" in once(boss, "PENDING")[0]["stateMessage"])

    boss("desktop", "rm", "web")
    once(boss)
