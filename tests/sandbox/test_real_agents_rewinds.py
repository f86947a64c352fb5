"""A real agent's turn is undone from the command line, and its model is told."""

import json
from pathlib import Path

import pytest

from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support.real_agents import add_claude, model_requests
from tests.support.repositories import files_at

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def test_its_model_is_told_and_finds_the_earlier_files(boss):  # noqa: F811
    add_claude(boss)
    boss.up()("run", "-a", "claude", "WRITE: one.txt first")
    boss("wait", "1")
    boss("send", "1", "RUN: echo second > two.txt; git add -A; git commit -qm Second")
    boss("wait", "1")
    first = boss.task("1")

    shown = boss("rewind", "1", status=1).stderr

    assert "Second" in shown and "deleted     two.txt" in shown and "add --yes" in shown
    assert Path(first["worktree"], "two.txt").exists()

    done = boss("rewind", "1", "--yes").stderr
    assert "shiftboss rewind 1 3" in done
    before = len(model_requests(boss))
    boss("send", "1", "RUN: echo *.txt > seen; git log --format=%s >> seen")
    boss("wait", "1")

    task = boss.task("1")
    assert "has rewound your branch" in json.dumps(model_requests(boss)[before:])
    assert task["agentConversationId"] == first["agentConversationId"]
    seen = Path(task["worktree"], "seen").read_text()
    assert seen.startswith("one.txt\n") and "Second" not in seen
    assert "two.txt" in files_at(boss.work, f"{task['branch']}-undone")
    turns = boss.json("rewind", "1", "--list")["turns"]
    assert [turn["number"] for turn in turns if turn.get("undone")] == [2]
