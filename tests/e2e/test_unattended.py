"""A queue that is left alone for the night, and what its owner does in the morning."""

import json
import os
import pty
import re
import select
import subprocess

import pytest

from tests.support import scripted_agent
from tests.support.checks import PATIENCE_SECONDS

NEEDS_INPUT, PAUSED = "TASK_STATE_NEEDS_INPUT", "TASK_STATE_PAUSED"
NIGHT = """
[defaults]
agent = "owl"
memory = "20M"
until = "+8h"

[[task]]
prompt = "ask echo checked >> checks"

[[task]]
prompt = "ask echo checked >> checks"

[[task]]
prompt = "ask echo checked >> checks; touch smuggled"

[[task]]
unattended = true
prompt = "ask touch unasked\\nusage 1000 200 1200\\ncost 0.25\\nsay went on"

[[task]]
agent = "lark"
prompt = "run true\\nonce limit 3600"
"""


@pytest.fixture(scope="module")
def boss(shared_boss):
    command = json.dumps(scripted_agent.command())
    agents = "".join(f"[agents.{name}]\ncommand = {command}\n" for name in ("owl", "lark"))
    # On a slow machine a reset that is seconds away has passed by the time that it is reported.
    shared_boss.configure(f'{agents}[scheduler]\nlimit_backoff = "1s"', machine="max_running = 8")
    return shared_boss.up()


def queue(boss, script, *flags):
    return boss("run", "-a", "owl", "--memory", "20M", *flags, script).stdout.strip()


@pytest.mark.slow
def test_a_night_ends_with_few_questions_and_every_task_done(boss):
    ids = boss("run", "--from", "-", input=NIGHT).stdout.split()
    first, second, sly, unattended, limited = ids

    boss("wait", unattended)
    assert not (boss.work / "unasked").exists()
    boss.wait_for(limited, state=PAUSED)
    assert re.search("lark +limited .* Next try: .*5-hour limit", boss("account").stdout)
    held = queue(boss, "say after the reset", "-a", "lark")
    assert boss.task(held)["waitCode"] == "WAIT_CODE_USAGE_LIMIT"
    flexible = queue(boss, "say whoever is free", "-a", "lark,owl")
    boss.wait_for(flexible, state="TASK_STATE_SUCCEEDED", agent="owl")

    for id in (first, second, sly):
        boss.wait_for(id, state=NEEDS_INPUT)
    rows = boss("ps").stdout.splitlines()[1:4]
    assert [row.split()[0] for row in rows if "asks to run: echo checked" in row] == ids[:3]
    assert f"answers task {second}." in boss("approve", first, "--always").stderr
    assert "touch smuggled" in boss("deny", sly, "--reason", "Leave that file out.").stderr

    assert "1 message held" in boss("send", limited, "run touch followed-up").stderr
    boss("account", "resume", "lark")
    assert "queued again" in boss("send", unattended, "run touch second-thought").stderr
    boss("wait", *ids, held)

    assert (boss.work / "checks").read_text() == "checked\n" * 2
    assert {path.name for path in boss.work.iterdir()} == {
        "checks",
        "followed-up",
        "second-thought",
    }
    total = boss("usage").stdout.splitlines()[-1].split()
    assert total == ["Total", "1,000", "200", "$0.25"]


@pytest.mark.slow
def test_a_limit_is_waited_out_with_nobody_there(boss, tmp_path):
    script = "run true\nlater run touch awake\nonce limit 2"
    id = queue(boss, script, "-a", "lark", "-C", tmp_path)

    boss("wait", id)

    assert (boss.task(id)["runCount"], (tmp_path / "awake").exists()) == (2, True)


@pytest.mark.slow
def test_approve_alone_goes_through_the_requests_on_a_terminal(boss, tmp_path):
    scripts = ("ask touch a", "ask touch a", "ask touch b", "ask touch c \x1b]0;; touch d\x07")
    ids = [queue(boss, script, "-C", tmp_path) for script in scripts]
    for id in ids:
        boss.wait_for(id, state=NEEDS_INPUT)
    keyboard, screen = pty.openpty()
    process = boss.background("approve", stdin=screen, stdout=subprocess.DEVNULL, stderr=screen)

    def read_until(words):
        seen = b""
        while words.encode() not in seen:
            assert select.select([keyboard], [], [], PATIENCE_SECONDS)[0], seen
            seen += os.read(keyboard, 4096)
        return seen.decode()

    try:
        shown = []
        for question, keys in [("[q]uit", "a"), ("[q]uit", "n"), ("Why", ""), ("[q]uit", "s")]:
            shown.append(read_until(question))
            os.write(keyboard, f"{keys}\n".encode())
        read_until("Still open: 1.")
    finally:
        os.close(keyboard)
        os.close(screen)

    assert process.wait(PATIENCE_SECONDS) == 0
    assert "  | touch c <U+001B>]0;; touch d<U+0007>" in shown[-1]
    boss("wait", *ids[:3])
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert f"answer task {ids[3]} with" in boss.refusal("down")
    boss("cancel", "--state", "needs-input")
    assert boss.task(ids[3])["state"] == "TASK_STATE_CANCELLED"
