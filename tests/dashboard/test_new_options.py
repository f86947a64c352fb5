"""Options with a retry and with a message, in a browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew
from tests.support import scripted_agent
from tests.support.browser import button

pytestmark = pytest.mark.slow


def test_a_task_is_retried_with_a_limit_and_sent_to_another_agent(boss, visitors):
    crew = Crew(boss, f"[agents.other]\ncommand = {json.dumps(scripted_agent.command())}")
    crew.up()
    id = crew.queue("once stop refusal", "say done")
    page = visitors.log_in(boss, f"/tasks/{id}")
    menu, state = page.locator("#retry-menu"), page.locator("#task-head .state")

    menu.get_by_text("Retry with").click()
    menu.get_by_label("Memory limit").select_option("2 GiB")
    button(menu, "Change and queue").click()
    expect(state).to_have_text("Succeeded")
    assert crew.task(id)["memoryLimitBytes"] == str(2 << 30)

    page.set_viewport_size({"width": 360, "height": 700})
    button(page, "Options").click()
    options = page.locator("#send-options")
    options.get_by_label("Agent").select_option("other")
    button(options, "Done").click()
    page.get_by_label("Message").fill("say mine now")
    button(page, "Send").click()

    expect(page.locator("#timeline")).to_contain_text("other takes over from scripted")
    expect(options.get_by_label("Agent")).to_have_value("")
    assert crew.until(id, "SUCCEEDED")["agent"] == "other"
