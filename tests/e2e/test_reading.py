"""Reading a task's diff and commenting on it, with the real commands."""

from pathlib import Path

import pytest

from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.checks import wait_until
from tests.support.repositories import git, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def task(fleet, tmp_path):
    fleet.enter(tmp_path / "app", {"a.py": "one\ntwo\nthree\n", "old": "same\n" * 9, "src/c": ""})
    script = ("edit a.py one\\n2\\nthree\\n", "run git mv old moved", "edit src/b.py new")
    return fleet.succeeded(fleet.queue(*script))


def files_in(done):
    return [line.split(" b/")[1] for line in done.stdout.split("\n") if line.startswith("diff ")]


def test_comments_reach_the_agent_with_their_lines(fleet, task):
    boss, id = fleet.boss, task.id
    assert "a.py:2: 2" in boss("comment", id, "a.py:2", "Spell it.").stderr
    boss("comment", id, "./a.py:-2", "-", input="This was fine.")
    boss("comment", id, "--remove", boss.json("comment", id, ".", "Never mind.")["id"])
    assert "no line 9; it has 1 to 3" in boss.refusal("comment", id, "a.py:9", "x")
    assert "has not changed" in boss.refusal("comment", id, "c.py:1", "x")
    assert "is a folder" in boss.refusal("comment", id, "src", "x")
    listed = [line.split()[1] for line in boss("comment", id).stdout.splitlines()]
    assert listed == ["ON", "a.py:2", "a.py:-2"]

    assert "queued again" in boss("comment", id, "--send", "say thanks").stderr

    wait_until(lambda: "a.py, removed line 2" in boss("logs", id).stdout)
    assert "no comment" in boss("comment", id).stderr


def test_only_what_is_new_or_unseen_is_shown(fleet, task):
    boss, id = fleet.boss, task.id
    assert files_in(boss("diff", id, "--new")) == ["a.py", "moved", "src/b.py"]
    assert "nothing new" in boss("diff", id, "--new").stderr
    assert "2 of 3" in boss("diff", id, "--mark-seen", "moved", "--mark-seen", "a.py").stderr
    unseen = boss("diff", id, "--unseen")
    assert files_in(unseen) == ["src/b.py"] and "not shown: a.py and moved" in unseen.stderr
    (boss.work / "patch").write_text(unseen.stdout)
    git(boss.work, "apply", "--check", "patch")

    write(Path(task.worktree), {"a.py": "one\n2\n3\n"})

    assert "since your last look" in boss.refusal("diff", id, "--mark-seen", ".")
    new = boss("diff", id, "--new")
    assert files_in(new) == ["a.py"] and new.stdout.endswith(" 2\n-three\n+3\n")
    assert boss("diff", id, "--new").stdout == new.stdout
    boss("diff", id, "--unmark", "moved")
    assert files_in(boss("diff", id, "--unseen")) == ["a.py", "moved", "src/b.py"]
