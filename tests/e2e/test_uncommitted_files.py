"""A task that wrote only ignored files, through the real commands and pages."""

from pathlib import Path

import pytest

from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.checks import wait_until
from tests.support.repositories import files_at

pytestmark = pytest.mark.slow
NAME = "<b>report.out"


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def task(fleet, tmp_path):
    fleet.enter(tmp_path / "app", {".gitignore": "*.out\n"})
    return fleet.succeeded(fleet.queue(f"edit {NAME} findings", "edit other.out x"))


def test_the_files_are_named_and_outlast_the_archive(fleet, task, visitors):
    for command in (["review"], ["show", task.id], ["diff", task.id], ["merge", task.id]):
        done = fleet.boss(*command)
        assert NAME in done.stdout + done.stderr
        assert "changed nothing" not in done.stdout + done.stderr
    page = visitors.log_in(fleet.boss, "/")
    for path in ("/", f"/tasks/{task.id}", f"/tasks/{task.id}/diff"):
        page.goto(fleet.boss.endpoints["http"] + path)
        assert NAME in page.inner_text("body")

    said = fleet.boss("archive", task.id).stderr
    fleet.torn_down(task.id)

    kept = Path(f"{task.worktree}.files")
    assert NAME in said and str(kept) in said
    assert (kept / NAME).read_text() == "findings"
    wait_until(lambda: f"is kept in {kept}: {NAME}" in fleet.boss("logs", task.id).stdout)


def test_a_merge_can_include_one(fleet, task):
    assert "no ignored or left-out file" in fleet.boss.refusal("merge", task.id, "--include", "x")

    fleet.boss("merge", task.id, "--include", NAME)
    fleet.torn_down(task.id)

    assert files_at(fleet.boss.work, "main") == {".gitignore", NAME}
    assert [path.name for path in Path(f"{task.worktree}.files").iterdir()] == ["other.out"]
