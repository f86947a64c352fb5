"""The main workflow, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew, merge
from tests.support.browser import button, follow_login_link
from tests.support.real_agents import add_claude

SCRIPT = "ask printf mended > notes.txt\nsay Looked **closely**"


def form_to_merge(crew, page, repository, agent="scripted", prompt=SCRIPT):
    follow_login_link(page, crew.boss("open", "--no-browser").stdout.strip())
    expect(page.get_by_text("No tasks yet")).to_be_visible()

    page.get_by_label("Prompt").fill(prompt)
    page.get_by_label("Directory").fill(str(repository))
    page.get_by_role("combobox", name="Agent").select_option(agent)
    page.get_by_label("Priority").select_option("Urgent")
    page.get_by_role("combobox", name="Access").select_option("Ask first")
    button(page, "Queue task").click()

    request = page.locator("#needs-you .asks")
    expect(request).to_contain_text("printf mended > notes.txt")
    expect(page).to_have_title("(1) Overview · Shiftboss")
    expect(page.get_by_label("Prompt")).to_have_value("")
    assert crew.task(1)["priority"] == "PRIORITY_URGENT"

    request.get_by_role("link").click()
    button(page, "Approve").click()
    expect(page.locator("#task-head .state")).to_have_text("Succeeded")
    expect(page.locator("#timeline .assistant strong")).to_have_text("closely")

    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".patch .removed")).to_have_text("-first")
    expect(page.locator(".patch .added")).to_have_text("+mended")
    merge(page)

    expect(page.locator("#landed a")).to_have_text("#1")
    assert (repository / "notes.txt").read_text() == "mended"
    page.get_by_role("link", name="Overview").click()
    expect(page).to_have_title("Overview · Shiftboss")


def test_a_task_goes_from_the_form_through_an_approval_to_its_merge(crew, visitors, repository):
    form_to_merge(crew, visitors.stranger(crew.boss), repository)


@pytest.mark.slow
def test_a_real_agent_goes_the_same_way(boss, visitors, repository):
    add_claude(boss)
    crew = Crew(boss).up()
    prompt = "RUN: printf mended > notes.txt\nSAY: Looked **closely**"

    form_to_merge(crew, visitors.stranger(boss), repository, "claude", prompt)
