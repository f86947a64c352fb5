"""`kill -9` in the middle of a busy queue loses nothing and repeats nothing."""

import contextlib
import http.client
import itertools
import json
import random

import pytest

from tests.support.checks import wait_until

SLOTS, LINES = 3, 2000


def command(number):
    """Return a command that logs its own runs, so that the records can be checked against it."""
    return (
        f"echo +{number} >> ledger; seq 1 {LINES // 2}; sleep 0.{number % 3};"
        f" seq {LINES // 2 + 1} {LINES}; echo -{number} >> ledger; exit {number % 4}"
    )


@pytest.mark.parametrize(
    ("seed", "kills"),
    [(1, 4), *(pytest.param(seed, 12, marks=pytest.mark.slow) for seed in (2, 3))],
)
def test_every_command_runs_once_and_reports_whole(boss, seed, kills):
    chance, count = random.Random(seed), 8 * kills
    ledger = boss.work / "ledger"
    ledger.touch()
    boss.configure(machine=f"max_running = {SLOTS}")
    boss.up()
    ids = []
    for round in range(kills):
        numbers = range(len(ids) + 1, len(ids) + 9)
        queued = boss("run", "-a", "shell", "--from", "-", input="\n".join(map(command, numbers)))
        ids += queued.stdout.split()
        moment = 2 * (len(ids) - 8) + chance.randrange(12)
        wait_until(lambda moment=moment: len(ledger.read_text().split()) >= moment)
        for name in [["server"], ["runner"], ["runner", "server"]][round % 3]:
            boss.kill(name)
        boss.up()
    boss("wait", *ids, status=1)

    entries = ledger.read_text().split()
    assert sorted(map(int, entries)) == [n for n in range(-count, count + 1) if n]
    assert max(itertools.accumulate(1 if entry[0] == "+" else -1 for entry in entries)) <= SLOTS
    tasks = boss.json("ps")["tasks"]
    assert [(task["exitCode"], task["runCount"]) for task in tasks] == [
        (number % 4, 1) for number in range(1, count + 1)
    ]
    wait_until(lambda: not any((boss.home / "spool").iterdir()))
    expected = "".join(f"{line}\n" for line in range(1, LINES + 1))
    for id in ids:
        assert output_of(boss, id) == expected, f"task {id}"


def output_of(boss, id):
    connection = http.client.HTTPConnection(boss.endpoints["http"].removeprefix("http://"))
    headers = {"Authorization": f"Bearer {boss.token}"}
    with contextlib.closing(connection):
        connection.request("GET", f"/v1/conversations/task-{id}/items", headers=headers)
        items = json.load(connection.getresponse())["items"]
    return "".join(item["commandOutput"]["text"] for item in items if "commandOutput" in item)
