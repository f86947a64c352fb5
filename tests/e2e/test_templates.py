"""Templates through the real commands and the HTTP API."""

from pathlib import Path

import pytest

from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.repositories import commit

GREET = "---\nagent: shell\nvalues: {greeting: hello}\n---\necho {{greeting}} '{{who}}'\n"
FILE = ".shiftboss/templates/greet.md"


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def repository(fleet, tmp_path):
    return fleet.enter(tmp_path / "app", {FILE: GREET})


def test_a_projects_command_asks_for_a_sandbox_and_a_worktree(fleet, repository):
    body = {"values": {"who": "you"}, "task": {"directory": str(repository)}}
    with fleet.boss.http() as http:
        task = http.post("/v1/templates/greet:render", json=body).json()

    assert (task["sandbox"], task["checkout"]) == ("SANDBOX_MODE_ON", "CHECKOUT_WORKTREE")


def test_a_template_is_read_from_the_checkout_and_a_schedule_keeps_its_copy(fleet, repository):
    boss, use = fleet.boss, ("--no-sandbox", "--template", "greet")
    assert "needs a value for who" in boss.refusal("run", *use)
    boss("schedule", "add", "daily", "--cron", "@yearly", *use, "who=$(exit 1); x=y")
    commit(repository, {FILE: GREET.replace("hello", "bye")})

    first = boss("run", *use, "who=`it's`").stdout.strip()
    task = fleet.succeeded(first)
    assert task.last_message.strip() == "bye `it's`"
    scheduled = fleet.succeeded(boss("schedule", "run", "daily").stdout.strip())
    assert scheduled.last_message.strip() == "hello $(exit 1); x=y"

    (Path(task.worktree) / FILE).write_text("Planted.")
    assert "greeting=bye" in boss("template", "show", "greet", "-C", task.worktree).stdout


def test_the_homes_template_comes_first_and_a_projects_link_is_not_followed(fleet, repository):
    boss, folder = fleet.boss, (repository / FILE).parent
    (boss.home / "templates").mkdir()
    (boss.home / "templates/mine.md").write_text("---\nagent: shell\n---\necho mine")
    (folder / "mine.md").write_text("---\nagent: shell\n---\necho theirs")
    (folder / "linked.md").symlink_to(boss.home / "templates/mine.md")

    listed = {one["id"]: one for one in boss.json("template", "list")["templates"]}
    assert listed["greet"]["fromProject"] and "symbolic link" in listed["linked"]["problem"]
    assert "echo mine" in boss("run", "--template", "mine", "--dry-run").stderr
