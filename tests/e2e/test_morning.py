"""The morning through the real commands: review, merge --ready, review -i and compare."""

import json

import pytest

from shiftboss_common.contracts.task_states import is_archived
from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.repositories import commit, files_at, git

PROJECT = {".shiftboss.toml": f"check = {json.dumps('test ! -e broken')}\n", "notes.txt": "first\n"}


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def repository(fleet, tmp_path):
    return fleet.enter(tmp_path / "app", PROJECT)


def test_the_ready_land_unread_and_the_rest_one_at_a_time(fleet, repository):
    boss, here = fleet.boss, ("--project", ".")
    good = fleet.queue("edit good.txt a\\n")
    wanted = fleet.queue("edit .gitlab-ci.yml on: push\\n")
    unwanted = fleet.queue("edit .travis.yml on: push\\n")
    asking, skipped = fleet.queue("say Which notes?"), fleet.queue("say Nothing to do.")
    for id in (good, wanted, unwanted, asking, skipped):
        fleet.succeeded(id)

    listed = boss("review", *here).stdout
    assert "Now: 1 ready, 4 need a look." in listed and "changed nothing: Which notes?" in listed
    assert "TO MERGE (1)" in boss("merge", "--ready", *here).stdout
    assert files_at(repository, "main") - PROJECT.keys() == {"good.txt"}

    answers = ["merge", "reject", "comment", "say The first.", "", "skip"]
    shown = boss("review", "-i", *here, input="\n".join([*answers, ""])).stdout
    assert "protected-path" in shown and "+on: push" in shown
    assert files_at(repository, "main") - PROJECT.keys() == {"good.txt", ".gitlab-ci.yml"}
    assert is_archived(fleet.task(unwanted)) and not is_archived(fleet.task(skipped))
    fleet.until(asking, lambda task: "The first." in task.last_message)


def test_attempts_start_from_one_commit_and_one_lands(fleet, repository, tmp_path):
    boss, go = fleet.boss, tmp_path / "go"
    script = f"wait {go}\nrun echo attempt $SHIFTBOSS_TASK_ID > made.txt"
    options = ("--each", "scripted,scripted", "--access", "full", "--at", "+1h")
    first, second = boss("run", *options, script).stdout.split()
    follower = boss.shell('read -r line < made.txt; echo "$line"', "--after", second)
    start = git(repository, "rev-parse", "main")
    boss("edit", first, "--at", "now")
    fleet.until(first, lambda task: task.changes.start_commit)
    commit(repository, {"later.txt": "the base has moved\n"})
    boss("edit", second, "--at", "now")
    go.touch()
    assert [fleet.succeeded(id).changes.start_commit for id in (first, second)] == [start] * 2

    compared = " ".join(boss("compare", first, second).stdout.split())
    assert f"{first} scripted scripted-1 succeeded passed 1 file +1 -0" in compared
    assert compared.endswith(f"-attempt {first} +attempt {second}")
    boss("merge", "--ready", "--project", ".")
    assert is_archived(fleet.task(second))
    assert fleet.succeeded(follower).last_message.strip() == f"attempt {first}"
