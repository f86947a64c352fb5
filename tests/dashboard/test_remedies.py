"""The buttons that end a wait, or repeat what failed, do so."""

import contextlib
import shutil
import sqlite3

import pytest
from playwright.sync_api import expect

from shiftboss.scheduler.v1.task_pb2 import Task
from tests.dashboard.crew import Crew
from tests.support.browser import button
from tests.support.fake_gh import FakeGh
from tests.support.repositories import add_origin, commit, git, write

pytestmark = pytest.mark.slow


def mend_at_the_press(page, verb, mend):
    """Mending any earlier would let an automatic retry take the button away."""
    page.route(f"**/*:{verb}", lambda route: (mend(), route.continue_()))


def test_a_restored_queue_is_released(boss, visitors, tmp_path):
    crew = Crew(boss).up()
    boss("down")
    boss("backup", tmp_path / "backup.tar.gz")
    shutil.rmtree(boss.home)
    boss("restore", tmp_path / "backup.tar.gz")
    boss("up", "-d")
    id = crew.queue("true", agent="shell")
    page = visitors.log_in(boss)

    with page.expect_event("dialog") as asked:
        button(page.locator(f"#stuck-{id}"), "Release the queue").click()

    assert "tokens work again" in asked.value.message
    expect(page.locator("#toasts")).to_have_text("Released the queue")
    crew.until(id, "SUCCEEDED")


def test_a_task_whose_person_was_cut_off_goes_on(boss, visitors):
    crew = Crew(boss).up()
    id = crew.queue("say begun")
    crew.until(id, "SUCCEEDED")
    crew.call("POST", f"/v1/tasks/{id}:attach", attachmentId="gone")
    crew.call("POST", f"/v1/tasks/{id}:send", text="say more")
    boss("down")
    # The lease would take two minutes to run out.
    with contextlib.closing(sqlite3.connect(boss.home / "scheduler.db")) as db, db:
        task = Task.FromString(db.execute("SELECT record FROM tasks").fetchone()[0])
        task.attachment.expire_time.seconds -= 3600
        db.execute("UPDATE tasks SET record = ?", [task.SerializeToString()])
    boss("up", "-d")
    page = visitors.log_in(boss, f"/tasks/{id}")

    button(page, "Let it go on").click()

    expect(page.locator(".assistant").last).to_have_text("more")


def test_a_start_is_tried_again_after_a_conflict(crew, visitors, repository):
    both = [crew.queue(f"edit notes.txt {text}", directory=repository) for text in ("one", "two")]
    id = crew.queue("say joined", directory=repository, after=both)
    page = visitors.log_in(crew.boss)
    again = button(page.locator(f"#stuck-{id}"), "Try again")
    expect(again).to_be_visible()
    first, second = map(crew.task, both)
    merge = ("merge", "-q", "-s", "ours", "-m", "Join", first["branch"])
    mend_at_the_press(page, "resume", lambda: git(second["worktree"], *merge))

    again.click()

    expect(page.locator("#toasts")).to_have_text(f"Task {id} tries its start again")
    crew.until(id, "SUCCEEDED")


def test_an_account_is_tried_again_after_a_failed_login(crew, visitors):
    id = crew.queue("once logged_out", "say in")
    crew.boss.wait_for(id, waitCode="WAIT_CODE_LOG_IN")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    button(page, "Try scripted now").click()

    expect(page.locator("#toasts")).to_have_text("Trying scripted again")
    crew.until(id, "SUCCEEDED")


def test_a_failed_push_is_tried_again(crew, visitors, repository):
    gh = FakeGh(crew.boss.bin, origin := add_origin(repository, repository.with_name("origin.git")))
    away = origin.rename(origin.with_name("away.git"))
    id = crew.queue("edit notes.txt mine", directory=repository, openPullRequest=True)
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    mend_at_the_press(page, "openPullRequest", lambda: away.rename(origin))

    button(page.locator("#chore-push"), "Try again").click()

    expect(page.locator("#toasts")).to_have_text(f"Tried the push of task {id} again")
    expect(page.locator("#chore-push")).to_have_count(0)
    assert len(gh.pull_requests) == 1


def test_a_failed_teardown_is_tried_again(crew, visitors, repository):
    commit(repository, {".shiftboss.toml": 'teardown = "exit 3"'})
    id = crew.queue("edit notes.txt mine", directory=repository)
    crew.until(id, "SUCCEEDED")
    crew.call("POST", f"/v1/tasks/{id}:archive")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    mend_at_the_press(page, "archive", lambda: write(repository, {".shiftboss.toml": ""}))

    button(page.locator("#chore-teardown"), "Try again").click()

    expect(page.locator("#toasts")).to_have_text(f"Tried the teardown of task {id} again")
    expect(page.locator("#chore-teardown")).to_have_count(0)
    assert not crew.task(id).get("worktree")
