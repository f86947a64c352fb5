"""Schedules and templates, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button

pytestmark = pytest.mark.slow


def test_a_schedule_is_added_run_changed_paused_and_removed(crew, visitors):
    visitors.tolerate("status of 400")
    page = visitors.log_in(crew.boss, "/tasks", timezone_id="Asia/Tokyo")
    page.get_by_role("link", name="Schedules").click()
    typed = {"Name": "soak", "Prompt": "echo '<b>hi</b>'", "Agent": "shell"}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Directory", exact=True).fill(str(crew.boss.work))
    page.get_by_label("Cron line", exact=True).fill("0 25 * * *")
    button(page, "Add schedule").click()
    expect(page.locator("#new-schedule .problem")).to_contain_text("bad hour")
    page.get_by_label("Cron line", exact=True).fill("@yearly")
    button(page, "Add schedule").click()

    row = page.locator("#schedule-soak")
    expect(row).to_contain_text("<b>hi</b>")
    button(row, "Run now").click()
    expect(row).to_contain_text("Succeeded", timeout=30_000)
    row.get_by_role("link").click()
    page.get_by_label("Cron line", exact=True).fill("")
    page.get_by_label("Or every").select_option("Week")
    button(page, "Save").click()
    expect(page.locator("#about")).to_contain_text("every 7d, in Asia/Tokyo")
    button(page, "Pause").click()
    expect(page.locator("#about")).to_contain_text("Paused")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Remove schedule").click()
    expect(page.locator("#schedule-list")).to_contain_text("No schedules yet")


def test_a_template_is_queued_and_scheduled_with_its_values(crew, visitors):
    folder = crew.boss.home / "templates"
    folder.mkdir()
    (folder / "greet.md").write_text("---\nagent: shell\nvalues: {a: hi}\n---\necho {{a}} {{who}}")
    (folder / "broken.md").write_text("---\n<i>: x\n---\nx")
    page = visitors.log_in(crew.boss, "/templates")
    expect(page.locator("#template-broken")).to_contain_text('there is no key "<i>"')

    page.get_by_label("who").fill("$HOME")
    page.get_by_label("Directory").fill(str(crew.boss.work))
    with page.expect_response(lambda answer: ":run" in answer.url) as queued:
        button(page, "Queue task").click()
    id = queued.value.json()["id"]
    crew.until(id, "SUCCEEDED")
    assert crew.task(id)["lastMessage"].strip() == "hi $HOME"

    page.get_by_role("link", name="Schedule it").click()
    page.get_by_label("Name").fill("greeting")
    page.get_by_label("who").fill("you")
    page.get_by_label("Or every").select_option("Week")
    button(page, "Add schedule").click()
    expect(page.locator("#schedule-greeting")).to_contain_text("greet a=hi who=you")
