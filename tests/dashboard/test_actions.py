"""The controls of a task, in a browser."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.browser import button
from tests.support.fake_gh import FakeGh
from tests.support.repositories import add_origin

pytestmark = pytest.mark.slow
FAR_OFF = "2199-01-01T00:00:00Z"


def state(page):
    return page.locator("#task-head .state")


def test_messages_queue_can_be_removed_and_can_interrupt(crew, visitors):
    id = crew.queue("say begun", "wait never")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("begun")
    message, queued = page.get_by_label("Message"), page.locator(".queued-message")

    for count, text in enumerate(("say unwanted", "say wanted"), 1):
        message.fill(text)
        message.press("Control+Enter")
        expect(queued).to_have_count(count)
    button(queued.first, "Remove").click()
    expect(queued).to_contain_text(["say wanted"])
    message.fill("say urgent")
    page.reload()
    expect(message).to_have_value("say urgent")
    button(page, "Now").click()

    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator("#timeline")).to_contain_text("say urgent")
    expect(page.locator("#timeline")).to_contain_text("say wanted")
    expect(page.locator("#timeline")).not_to_contain_text("unwanted")
    page.reload()
    expect(message).to_have_value("")


def test_a_queued_message_can_be_sent_now(crew, visitors):
    id = crew.queue("say begun", "wait never")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("begun")
    crew.boss("send", id, "say heard")

    button(page.locator(".queued-message"), "Send now").click()

    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator(".assistant").last).to_have_text("heard")


def test_requests_are_denied_with_a_reason_and_allowed_for_good(crew, visitors, tmp_path):
    script = ("ask touch denied", "ask touch allowed", "ask touch allowed")
    id = crew.queue(*script, directory=tmp_path)
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    page.get_by_label("Why you deny it").fill("not that one")
    page.keyboard.press("Enter")
    expect(page.locator(".asks .command")).to_have_text("touch allowed")
    expect(page.get_by_label("Why you deny it")).to_have_value("")
    button(page, "Always allow").click()

    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator("#timeline")).to_contain_text("not that one")
    assert [path.name for path in tmp_path.iterdir()] == ["allowed"]


def test_a_plan_is_approved_on_the_overview(crew, visitors):
    id = crew.queue("plan 1. **Dig**", planOnly=True)
    card = visitors.log_in(crew.boss).locator(".asks")
    expect(card.locator("strong")).to_have_text("Dig")

    button(card, "Approve").click()

    crew.until(id, "SUCCEEDED")
    expect(card).to_have_count(0)


def test_a_task_is_ranked_paused_cancelled_retried_and_archived(crew, visitors):
    id = crew.queue("say later", earliestStartTime=FAR_OFF)
    page = visitors.log_in(crew.boss, f"/tasks/{id}", timezone_id="Asia/Tokyo")

    page.locator("#priority-menu summary").click()
    button(page, "Urgent").click()
    expect(page.locator("#priority-menu summary")).to_have_text("Priority: Urgent")

    def pause(preset):
        page.locator("#pause-menu summary").click()
        button(page, preset).click()
        expect(state(page)).to_have_text("Paused")
        until = crew.task(id)["pause"].get("until")
        button(page, "Resume").click()
        expect(state(page)).to_have_text("Queued")
        return until and datetime.fromisoformat(until)

    assert pause("Until resumed") is None
    for preset, hours in (("For 1 hour", 1), ("For 2 hours", 2)):
        assert round((pause(preset) - datetime.now(UTC)) / timedelta(hours=1)) == hours
    morning = pause("Until tomorrow 09:00").astimezone(ZoneInfo("Asia/Tokyo"))
    assert (morning.hour, morning.minute) == (9, 0)

    button(page, "Cancel").click()
    expect(state(page)).to_have_text("Cancelled")
    button(page, "Retry").click()
    expect(state(page)).not_to_have_text("Cancelled")
    button(page, "Archive").click()
    button(page, "Unarchive").click()
    expect(button(page, "Archive")).to_be_visible()
    assert "archiveTime" not in crew.task(id)


def test_a_failure_is_retried_from_the_overview_and_listed(crew, visitors, tmp_path):
    id = crew.queue("cat needed", agent="shell", directory=tmp_path)
    page = visitors.log_in(crew.boss)
    expect(page.locator(f"#failure-{id}")).to_contain_text("cat needed")
    (tmp_path / "needed").touch()

    button(page.locator(f"#failure-{id}"), "Retry").click()

    expect(page.locator(f"#finished #row-{id}")).to_be_visible()
    page.goto("/tasks")
    page.get_by_role("link", name="Succeeded").click()
    expect(page.locator(f"#row-{id}")).to_be_visible()
    page.get_by_role("link", name="Failed").click()
    expect(page.get_by_text("No such tasks")).to_be_visible()


def test_a_pull_request_is_opened_and_linked(crew, visitors, repository):
    gh = FakeGh(crew.boss.bin, add_origin(repository, repository.with_name("origin.git")))
    id = crew.queue("edit notes.txt mine", directory=repository)
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    button(page, "Pull request").click()

    link = page.locator("#task-facts a[target]")
    expect(link).to_be_visible()
    assert link.get_attribute("href") == gh.pull_requests[0]["url"]


def test_the_form_keeps_its_draft_through_a_refusal_a_redraw_and_a_reload(crew, visitors):
    visitors.tolerate("status of 400")
    page = visitors.log_in(crew.boss)
    typed = {"Prompt": "model", "Directory": "not/absolute", "Model": "large"}
    for label, text in typed.items():
        page.get_by_label(label, exact=label == "Model").fill(text)
    page.get_by_label("Priority").select_option("Background")

    button(page, "Queue task").click()
    expect(page.locator("#task-form .problem")).to_contain_text("absolute")
    page.get_by_label("Prompt").focus()
    expect(page.locator(f"#row-{crew.queue('true', earliestStartTime=FAR_OFF)}")).to_be_visible()
    expect(page.get_by_label("Prompt")).to_be_focused()
    page.reload()

    for label, text in typed.items():
        expect(page.get_by_label(label, exact=label == "Model")).to_have_value(text)
    page.get_by_label("Directory").fill(str(crew.boss.work))
    button(page, "Queue task").click()
    page.get_by_role("link", name="Queued task").click()
    task = crew.task(page.url.rpartition("/")[2])
    assert (task["model"], task["priority"]) == ("large", "PRIORITY_BACKGROUND")


def test_trying_again_after_a_lost_answer_queues_one_task(crew, visitors):
    visitors.tolerate("net::ERR_FAILED")
    page = visitors.log_in(crew.boss)
    page.route("**/v1/tasks?*", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_label("Prompt").fill("say only once")
    page.get_by_label("Directory").fill(str(crew.boss.work))

    button(page, "Queue task").click()
    expect(page.locator("#task-form .problem")).to_contain_text("cannot be reached")
    button(page, "Queue task").click()

    expect(page.get_by_label("Prompt")).to_have_value("")
    assert [t["prompt"] for t in crew.call("GET", "/v1/tasks")["tasks"]].count("say only once") == 1


def test_the_keyboard_alone_queues_approves_and_searches(crew, visitors):
    page = visitors.log_in(crew.boss)
    keys = page.keyboard

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(120):
            if target.evaluate("it => it === document.activeElement"):
                return
            keys.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    keys.press("n")
    keys.type("ask printf 'by %s' keys")
    keys.press("Tab")
    keys.type(str(crew.boss.work))
    keys.press("Shift+Tab")
    keys.press("Control+Enter")
    tab_to(page.locator(".asks a.name"))
    keys.press("Enter")
    tab_to(page.locator("#pause-menu summary"))
    keys.press("Enter")
    expect(button(page, "For 1 hour")).to_be_visible()
    keys.press("Escape")
    expect(button(page, "For 1 hour")).to_be_hidden()
    tab_to(button(page, "Approve"))
    keys.press("Enter")
    expect(state(page)).to_have_text("Succeeded")
    keys.press("/")
    keys.type("by keys\n")

    expect(page.locator(".snippet mark")).to_have_text("by keys")


def test_a_task_is_deleted_from_its_page(crew, visitors):
    id = crew.queue("say begun", "wait never")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("begun")

    visitors.tolerate("status of 404")  # The page's streams may ask for the task once more.
    button(page, "Delete").click()

    page.wait_for_url("**/tasks")
    assert "was deleted" in crew.boss.refusal("show", id)
