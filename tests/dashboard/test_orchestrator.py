import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, scrolls_sideways

pytestmark = pytest.mark.slow


def test_an_orchestrator_is_found_on_the_overview_spoken_to_stopped_and_started(crew, visitors):
    page = visitors.log_in(crew.boss)
    expect(page.locator("#orchestrators")).to_be_hidden()
    crew.boss("orchestrator", "start", "-a", "scripted")
    card = page.locator("#orchestrator-default")
    expect(card).to_contain_text("Idle")
    card.get_by_role("link", name="Message").click()

    page.get_by_label("Message", exact=True).fill("say Good |morning.")
    button(page, "Send").click()
    expect(page.get_by_text("Good morning.", exact=True)).to_be_visible()
    head = page.locator("#task-head")
    expect(head).to_contain_text("Idle")
    expect(head.locator(".actions button")).to_have_text(["Stop"])
    button(head, "Stop").click()
    expect(head.locator(".state")).to_have_text("Stopped")
    page.goto("/")
    expect(card.locator(".state")).to_have_text("Stopped")
    card.get_by_role("link", name="Read").click()
    button(head, "Start").click()
    expect(head.locator(".state")).to_have_text("Idle")

    page.set_viewport_size(PHONE)
    assert not scrolls_sideways(page)
