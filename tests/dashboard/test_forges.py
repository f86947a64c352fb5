"""The tokens of forges, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button
from tests.support.forges.github import GitHubSite

pytestmark = pytest.mark.slow


def test_a_token_is_refused_stored_and_deleted(crew, visitors, tmp_path):
    visitors.tolerate("status of 400")
    page = visitors.log_in(crew.boss, "/settings")
    page.on("dialog", lambda dialog: dialog.accept())
    with GitHubSite(tmp_path / "github") as site:

        def store(token):
            page.get_by_label("Address of the forge").fill(site.address)
            page.get_by_label("Access token").fill(token)
            button(page, "Store token").click()

        store("wrong")
        expect(page.locator("#add-forge .problem")).to_contain_text("rejected the token")
        store(site.token())
        expect(page.locator("#forge-1")).to_contain_text("As owner")
        expect(page.get_by_label("Access token")).to_have_value("")
        assert site.token() not in page.content()

    button(page, "Delete token").click()
    expect(page.locator("#forge-1")).to_have_count(0)
