"""Settings, devices and the viewer's dashboard, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button

pytestmark = pytest.mark.slow


def save(page, form, **typed):
    for name, text in typed.items():
        page.locator(f'{form} [name="{name}"]').fill(text)
    with page.expect_response(lambda answer: answer.request.method == "PATCH") as saved:
        button(page.locator(form), "Save").click()
    return saved.value.json()


def test_each_setting_is_saved_and_follows_changes_from_elsewhere(crew, visitors):
    crew.queue("true", agent="shell")
    page = visitors.log_in(crew.boss, "/settings")

    workspace = save(page, "#workspace-default", maxRunning="0", maxUnreviewed="4")
    assert (workspace["maxRunning"], workspace["maxUnreviewed"]) == (0, 4)
    assert "maxRunning" not in save(page, "#workspace-default", maxRunning="")
    agents = save(page, "#fresh-starts", taskFreshStartTokens="60000")
    assert int(agents["taskFreshStartTokens"]) == 60_000
    assert save(page, "#cost-cap", dailyCostCapUsd="2.5")["dailyCostCapUsd"] == 2.5
    assert save(page, "#desktop-limit", maxRunning="7")["maxRunning"] == 7

    crew.call("PATCH", "/v1/desktopSettings?updateMask=maxRunning", maxRunning=5)
    expect(page.locator("#desktop-limit input")).to_have_value("5")


def test_a_refused_setting_says_why_and_stays_as_typed(crew, visitors):
    visitors.tolerate("status of 400")
    page = visitors.log_in(crew.boss, "/settings")

    save(page, "#fresh-starts", taskFreshStartTokens="12")
    crew.call("PATCH", "/v1/agentSettings?updateMask=dailyCostCapUsd", dailyCostCapUsd=90)

    expect(page.get_by_label("US dollars a day")).to_have_value("90.0")
    expect(page.locator("#fresh-starts .problem")).to_contain_text("fresh start takes 50,000")
    expect(page.locator('[name="taskFreshStartTokens"]')).to_have_value("12")


def test_a_revoked_device_is_logged_out_at_once_and_comes_back_to_its_page(crew, visitors):
    visitors.tolerate("status of 401")
    phone = visitors.log_in(crew.boss, "/tasks?show=failed", user_agent="iPhone Safari")
    laptop = visitors.log_in(crew.boss, "/settings")
    row = laptop.locator("#devices li", has_text="Safari on iPhone")
    row.get_by_text("Rename").click()
    row.get_by_role("textbox").fill("The old phone")
    button(row, "Save").click()
    row = laptop.locator("#devices li", has_text="The old phone")
    crew.boss("token", "rename", row.get_attribute("id").removeprefix("token-"), "The lost phone")
    row = laptop.locator("#devices li", has_text="The lost phone")

    button(row, "Revoke").click()

    expect(row).to_have_count(0)
    phone.get_by_label("Token").fill(crew.boss.token)
    button(phone, "Log in").click()
    expect(phone.locator(".tabs [aria-current]")).to_have_text("Failed")
    button(laptop, "Log out").click()
    expect(laptop.get_by_role("heading", level=1)).to_have_text("Log in to Shiftboss")


def test_a_viewer_reads_and_searches_and_is_offered_no_change(crew, visitors, repository):
    script = ("run printf 'out%s' put", "edit notes.txt new")
    done = crew.queue(*script, directory=repository, access="ACCESS_FULL", env={"KEY": "hush-1"})
    crew.until(done, "SUCCEEDED")
    crew.call("POST", f"/v1/tasks/{done}/comments", text="Why?", path="notes.txt", line=1)
    crew.until(asking := crew.queue("ask true"), "NEEDS_INPUT")
    page = visitors.log_in(crew.boss, viewer=True)

    reviews = ("/review", f"/tasks/{done}/diff")
    for path in ("/", f"/tasks/{asking}", *reviews, "/desktops", f"/tasks/{done}"):
        page.goto(path)
        expect(page.get_by_text("Read only")).to_be_visible()
        expect(page.locator("[data-call], .seen")).to_have_count(0)
        assert "hush-1" not in page.content()
    page.locator(".group > summary").click()
    page.locator(".tool summary").first.click()
    expect(page.locator(".output")).to_have_text("output")
    page.goto("/search?query=output")
    page.locator("a.name").click()
    expect(page.locator("mark.current")).to_be_in_viewport()
    page.goto("/settings")
    expect(page.locator("main input:enabled, #devices li")).to_have_count(0)
