"""Notifications, from a real instance."""

import json

import pytest

from tests.support.checks import wait_until


@pytest.mark.slow
def test_a_command_hears_a_test_and_then_of_the_queue(boss):
    heard = boss.work / "heard"
    assert "add a [notifications.NAME] table" in boss.refusal("notify", "test")
    command = json.dumps(["sh", "-c", f"cat >> {heard}"])
    boss.configure(
        f"[notifications.log]\ncommand = {command}\n[notifications.no]\ncommand = ['no']"
    )

    assert 'did you mean "log"' in boss.refusal("notify", "test", "lo")
    trials = json.loads(boss("notify", "test", "--json", status=1).stdout)["targets"]
    assert [(t["name"], t["delivered"]) for t in trials] == [("log", True), ("no", False)]
    boss.up().shell("exit 3")

    http = boss.endpoints["http"]
    wait_until(lambda: heard.read_text().endswith(f"The queue is empty\n1 failed.\n{http}/\n"))
    assert f"{http}/tasks/1" in heard.read_text().splitlines()
    assert heard.read_text().splitlines()[:4] == [
        "A test from Shiftboss",
        "Notifications reach log.",
        "Task 1 failed",
        "exit 3",
    ]


@pytest.mark.slow
def test_links_lead_to_the_public_url(boss):
    heard = boss.work / "heard"
    command = json.dumps(["sh", "-c", f'echo "$SHIFTBOSS_NOTIFICATION_LINK" >> {heard}'])
    boss.configure(
        '[server]\npublic_url = "https://boss.example.net/"\n'
        f'[notifications.log]\ncommand = {command}\nevents = ["finished"]'
    )

    boss("notify", "test")
    boss.up().shell("true")

    links = ["https://boss.example.net/", "https://boss.example.net/tasks/1"]
    assert wait_until(lambda: heard.read_text().split() == links)
