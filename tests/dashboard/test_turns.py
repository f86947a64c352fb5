"""Undoing a turn, in a browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, scrolls_sideways

TAG = "<img src=x class=planted>"


@pytest.mark.slow
def test_a_turn_is_shown_undone_and_brought_back(crew, visitors, repository):
    id = crew.finished(repository, "edit first.txt one")
    crew.call("POST", f"/v1/tasks/{id}:send", text=f"run touch '{TAG}'")
    made = Path(crew.until(id, "SUCCEEDED")["worktree"], TAG)
    page = visitors.log_in(crew.boss)
    page.goto(f"/tasks/{id}")
    page.get_by_role("link", name="Turns").click()
    page.set_viewport_size(PHONE)

    page.locator("#turn-2").get_by_role("link").click()

    expect(page.locator("#rewind")).to_contain_text(f"{TAG} deleted")
    expect(page.locator("#turns .tag")).to_have_text(["Goes"])
    assert made.exists() and not page.locator(".planted").count() and not scrolls_sideways(page)

    button(page, "Rewind").click()

    expect(page.locator("#turn-2 .tag")).to_have_text("Undone")
    assert not made.exists()

    page.get_by_role("link", name="Take back").click()
    expect(page.locator("#turn-2 .tag")).to_have_text("Returns")
    button(page, "Rewind").click()

    expect(page.locator("#turn-4")).to_contain_text("Rewind to the start of turn 3")
    assert made.exists()
