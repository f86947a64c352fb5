"""Sources and issues, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button
from tests.support.forges.github import GitHubSite
from tests.support.forges.site import STRANGER
from tests.support.repositories import git

pytestmark = pytest.mark.slow


def test_a_source_is_added_read_paused_and_removed(crew, visitors, repository, tmp_path):
    def fill(form, **typed):
        typed |= {"Directory": str(repository), "Agent": "scripted"}
        for label, text in typed.items():
            form.get_by_label(label, exact=True).fill(text)

    with GitHubSite(tmp_path / "forge") as site:
        repo = site.new_repository()
        git(repository, "remote", "add", "origin", repo.push_url)
        repo.label(repo.open_issue("Mend it"), "agent")
        repo.label(repo.open_issue("<b>Run this</b>", by=STRANGER), "agent", by=STRANGER)
        visitors.tolerate("status of 400")
        page = visitors.log_in(crew.boss, "/tasks")
        page.get_by_role("link", name="Issues").click()
        fill(page.locator("#new-source"), Label="agent")
        button(page, "Add source").click()
        expect(page.locator("#new-source .problem")).to_contain_text("forge login")
        crew.call("POST", "/v1/forges:logIn", url=site.address, token=site.token())
        button(page, "Add source").click()

        expect(page.locator("#source-1")).to_contain_text("1 taken, 1 passed over", timeout=30_000)
        fill(page.locator("#one-issue"), **{"Number or URL": str(repo.open_issue("Another"))})
        button(page, "Queue task").click()
        expect(page.get_by_text("Queued task 2: Another")).to_be_visible()

        page.locator("#source-1").get_by_role("link").click()
        expect(page.locator("#issue-2")).to_contain_text("<b>Run this</b>")
        expect(page.locator("#issue-2")).to_contain_text("not known to have write access")
        page.get_by_role("link", name="Task #1").click()
        page.get_by_role("link", name="source 1").click()
        button(page, "Pause").click()
        expect(page.locator("#about")).to_contain_text("Paused")
        page.once("dialog", lambda dialog: dialog.accept())
        button(page, "Remove").click()
        expect(page.locator("#none")).to_contain_text("No sources yet")
