"""Schedules through the real commands, on the real clock."""

from datetime import UTC, datetime

import pytest

from tests.support.checks import wait_until

SECRET = "hunter2-hunter2-hunter2"


def outcomes(boss, name):
    found = boss.json("schedule", "show", name)["occurrences"]
    return [one["outcome"].removeprefix("OCCURRENCE_OUTCOME_") for one in found]


@pytest.mark.slow
def test_a_schedule_is_added_changed_run_and_removed(boss):
    boss.up()
    timing = ("--cron", "@yearly", "--zone", "Asia/Tokyo", "--until", "07:00")
    options = ("-a", "shell", "-e", f"API_KEY={SECRET}", "--heavy")
    added = boss("schedule", "add", "soak", *timing, *options, "echo first").stderr
    assert "01-01 00:00 JST" in added
    assert "already" in boss.refusal("schedule", "add", "soak", *timing, *options, "true")

    boss("schedule", "edit", "soak", "--every", "2d", "--clear", "heavy,until", 'echo "$API_KEY" 2')
    id = boss("schedule", "run", "soak").stdout.strip()
    wait_until(lambda: outcomes(boss, "soak") == ["SUCCEEDED"])

    task = boss.task(id)
    assert task["lastMessage"].strip().endswith(" 2") and SECRET not in task["lastMessage"]
    assert task["archiveTime"] and not task["heavy"]
    assert "soak" in boss("show", id).stdout
    shown = boss("schedule", "show", "soak").stdout
    assert "every 2d, in Asia/Tokyo" in shown and "API_KEY" in shown and SECRET not in shown
    boss("schedule", "edit", "soak", "-a", "shell", "--from", "-", input="true", cwd=boss.bin)
    assert boss.json("schedule", "show", "soak")["tasks"]["defaults"]["directory"] == str(boss.work)
    boss("schedule", "pause", "soak")
    assert {"soak", "paused", "succeeded"} <= set(boss("schedule", "list").stdout.split())
    boss("schedule", "rm", "soak")
    assert "no schedule" in boss.refusal("schedule", "resume", "soak")


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_a_server_that_is_killed_around_the_time_queues_one_task(boss):
    boss.up()
    minute = (datetime.now(UTC).timestamp() + 70) // 60 * 60
    due = datetime.fromtimestamp(minute, UTC)
    cron = ("--cron", f"{due.minute} {due.hour} * * *", "--zone", "UTC", "--overlap")
    boss("schedule", "add", "once", *cron, "-a", "shell", "echo ran >> ran.txt")

    wait_until(lambda: datetime.now(UTC).timestamp() >= minute - 30)
    wait_until(lambda: datetime.now(UTC) >= due)
    for _ in range(2):
        boss.crash("server")
        wait_until(lambda: boss("ps", status=None).returncode == 0)

    wait_until(lambda: outcomes(boss, "once") == ["SUCCEEDED"])
    assert (boss.work / "ran.txt").read_text() == "ran\n"
