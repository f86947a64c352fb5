"""What is typed stays until it is sent, whatever other tabs and live updates do."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import button

pytestmark = pytest.mark.slow
FAR_OFF = "2199-01-01T00:00:00Z"
REPLACED = "() => Object.values(localStorage).some((text) => text.includes('replaced'))"


def new_tab(context, path="/"):
    page = context.new_page()
    page.goto(path)
    return page


def prompt(page):
    return page.get_by_label("Prompt")


def drafting(crew, visitors, text):
    page = visitors.log_in(crew.boss)
    page.get_by_label("Directory").fill(str(crew.boss.work))
    prompt(page).fill(text)
    return page


def queue(page):
    button(page, "Queue task").click()
    expect(prompt(page)).to_have_value("")


def test_a_tab_that_edits_an_open_tabs_draft_leaves_it(crew, visitors):
    first = drafting(crew, visitors, "say first")
    second = new_tab(first.context)
    expect(prompt(second)).to_have_value("say first")
    second.reload()

    prompt(second).fill("say second")
    queue(second)

    second.wait_for_function(f"() => !({REPLACED})()")
    first.close()
    third = new_tab(second.context)
    expect(prompt(third)).to_have_value("say first")
    queue(third)
    assert "say first" not in third.evaluate("JSON.stringify(localStorage)")


def test_a_closed_tabs_draft_does_not_come_back_once_it_is_finished(crew, visitors):
    first = drafting(crew, visitors, "say half")
    first.close()
    second = new_tab(first.context)
    expect(prompt(second)).to_have_value("say half")

    prompt(second).fill("say half and the rest")
    queue(second)

    assert prompt(new_tab(second.context)).input_value() == ""


@pytest.mark.parametrize(("text", "access"), [("say old", "ACCESS_FULL"), ("", "")])
def test_the_drafts_of_the_first_release_outlast_the_new_login(crew, visitors, text, access):
    visitors.tolerate("status of 401")
    id = crew.queue("say", earliestStartTime=FAR_OFF)
    task = {"prompt": text, "directory": "/old", "access": "ACCESS_FULL", "planOnly": False}
    old = {"draft:task-form": task, f"draft:send-{id}": {"text": "an old message"}}
    stored = [{"name": key, "value": json.dumps(draft)} for key, draft in old.items()]
    origin = {"origin": crew.boss.endpoints["http"], "localStorage": stored}

    page = visitors.log_in(crew.boss, storage_state={"origins": [origin]})

    for tab in (page, new_tab(page.context)):
        expect(tab.get_by_label("Directory")).to_have_value("/old")
        expect(prompt(tab)).to_have_value(text)
        expect(tab.get_by_role("combobox", name="Access")).to_have_value(access)
    page.goto(f"/tasks/{id}")
    expect(page.get_by_label("Message")).to_have_value("an old message")
    button(page, "Send").click()
    expect(page.get_by_label("Message")).to_have_value("")
    assert "an old message" not in page.evaluate("JSON.stringify(localStorage)")


def test_a_failed_logout_keeps_the_drafts_of_other_tabs(crew, visitors):
    visitors.tolerate("net::ERR_")
    first = drafting(crew, visitors, "say kept")
    second = new_tab(first.context, "/settings")
    second.route("**/logout", lambda route: route.abort())

    button(second, "Log out").click()
    expect(second.locator("#toasts")).to_contain_text("cannot be reached")

    first.reload()
    expect(prompt(first)).to_have_value("say kept")


def test_the_directory_follows_the_newest_project_only_until_the_form_has_input(
    crew, visitors, tmp_path
):
    def add_project(name):
        (directory := tmp_path / name).mkdir()
        crew.queue("true", agent="shell", directory=directory)
        expect(page.locator(f"#known-projects [value='{directory}']")).to_be_attached()

    page = visitors.log_in(crew.boss)
    add_project("seen")
    expect(page.get_by_label("Directory")).to_have_value(str(tmp_path / "seen"))

    prompt(page).fill("say here")
    add_project("later")

    expect(page.get_by_label("Directory")).to_have_value(str(tmp_path / "seen"))
