"""Following a pull request, in a browser."""

import pytest
from playwright.sync_api import expect

from shiftboss_scheduler.forges.contract import Outcome, Verdict
from tests.e2e.test_issues import Project, github  # noqa: F401 - A fixture.
from tests.support.browser import button
from tests.support.checks import wait_until

pytestmark = pytest.mark.slow


def test_a_task_is_followed_held_pushed_and_left(boss, github, visitors):  # noqa: F811
    repo = Project(boss, github).repo
    boss("run", "--pr", "-a", "scripted", "edit code first")
    [pull] = wait_until(repo.pulls)
    repo.set_status(pull.head_commit, "<b>lint</b>", Outcome.FAILED)
    repo.review(pull.number, Verdict.CHANGES_REQUESTED, "edit .gitlab-ci.yml nothing")
    page = visitors.log_in(boss, "/tasks/1")
    page.on("dialog", lambda dialog: dialog.accept())
    shown = expect(page.locator("main"))

    shown.to_contain_text("CI failed: <b>lint</b>; changes requested by writer")
    button(page, "Follow").click()
    shown.to_contain_text("has a fix that was not pushed")
    button(page, "Push").click()
    shown.to_contain_text("1 of 5 rounds used")
    button(page, "Stop following").click()
    expect(button(page, "Follow")).to_be_visible()

    page.get_by_role("link", name="Settings").click()
    button(page, "Turn on following in work").click()
    expect(page.locator("#following-1")).to_contain_text("Follows its pull requests")
    assert boss.json("project", "show")["follow"]
