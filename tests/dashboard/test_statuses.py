"""The pages say what is happening, and hide nothing that needs a person."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew
from tests.support.browser import PHONE, button, scrolls_sideways

pytestmark = pytest.mark.slow
FAR_OFF = "2199-01-01T00:00:00Z"


@pytest.fixture
def crew(boss):
    """An instance for each test, since the tests count all of its tasks."""
    return Crew(boss).up()


def state(page):
    return page.locator("#task-head .state")


def queue_all(crew, count, **fields):
    usual = {"agent": "shell", "memoryBytes": 1 << 20, "directory": str(crew.boss.work)}
    entries = [{"task": usual | fields}] * count
    answer = crew.call("POST", "/v1/tasks:batchCreate", entries=entries)
    return [outcome["id"] for outcome in answer["outcomes"]]


def test_a_paused_request_and_a_stuck_task_need_you_and_offer_their_way_out(
    crew, visitors, tmp_path
):
    first = crew.queue("true", agent="shell", column="COLUMN_LATER")
    second = crew.queue("true", agent="shell", after=[first])
    asking = crew.queue("ask touch denied", directory=tmp_path)
    crew.until(asking, "NEEDS_INPUT")
    crew.call("POST", f"/v1/tasks/{asking}:pause")
    crew.until(asking, "PAUSED")
    crew.call("POST", f"/v1/tasks/{first}:cancel")

    page = visitors.log_in(crew.boss, viewport=PHONE)

    expect(page).to_have_title("(2) Overview · Shiftboss")
    expect(page.locator("#all-clear")).to_have_count(0)
    expect(page.locator(".asks")).to_contain_text("acts on your answer once it is resumed")
    assert not scrolls_sideways(page)
    button(page.locator(f"#stuck-{second}"), f"Retry #{first}").click()
    button(page.locator(f"#row-{first}"), "Move to Next").click()
    crew.until(second, "SUCCEEDED")
    button(page.locator(".asks"), "Deny").click()
    expect(page.locator("#all-clear")).to_be_visible()
    page.goto(f"/tasks/{asking}")
    expect(page.locator(".approval")).to_contain_text("Request denied touch denied")


def test_a_working_agent_is_pausing_until_it_is_paused_now(crew, visitors):
    id = crew.queue("say begun", "wait never")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("begun")

    page.locator("#pause-menu summary").click()
    page.get_by_label("Why you pause it").fill("lunch")
    button(page, "For 1 hour").click()

    expect(state(page)).to_have_text("Pausing")
    expect(page.locator("#pausing")).to_contain_text("Pausing after its turn")
    expect(page.locator("#toasts")).to_have_text(f"Asked task {id} to pause")
    asked = crew.task(id)["pause"]
    button(page, "Pause now").click()
    expect(state(page)).to_have_text("Paused")
    pause = crew.task(id)["pause"]
    assert (pause["until"], pause["reason"]) == (asked["until"], "lunch")


def test_a_plan_is_sent_back_for_changes_and_dropped_only_after_a_question(crew, visitors):
    id = crew.queue("plan Dig", planOnly=True)
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    page.get_by_label("What to change in the plan").fill("plan Dig deeper")
    button(page, "Ask for changes").click()
    expect(page.locator(".asks")).to_contain_text("Dig deeper")

    with page.expect_event("dialog") as asked:
        button(page, "Drop and cancel").click()
    assert f"cancels task {id}" in asked.value.message
    expect(state(page)).to_have_text("Cancelled")


def test_many_failures_are_counted_once_and_leave_running_cards_in_sight(
    crew, visitors, repository
):
    running = crew.queue("wait never")
    fields = {"checkout": "CHECKOUT_WORKTREE", "directory": str(repository)}
    for id in queue_all(crew, 21, prompt="touch new; false", **fields):
        assert crew.until(id, "FAILED")["changes"]["fileCount"] == 1
    reviewed = crew.queue("edit notes.txt mine", directory=repository)
    crew.until(reviewed, "SUCCEEDED")

    page = visitors.log_in(crew.boss)

    expect(page).to_have_title("(22) Overview · Shiftboss")
    expect(page.locator("[id^=review-] .number")).to_have_text([f"#{reviewed}"])
    page.goto("/board")
    expect(page.locator("#column-now .number").first).to_have_text(f"#{running}")


def test_the_queue_is_listed_in_starting_order_and_its_waits_are_ended_by_buttons(crew, visitors):
    crew.call("POST", "/v1/machines/laptop:drain")
    held = crew.queue("true", agent="shell", earliestStartTime=FAR_OFF)
    usual = queue_all(crew, 50, prompt="sleep 600")
    urgent = crew.queue("true", agent="shell", priority="PRIORITY_URGENT")
    page = visitors.log_in(crew.boss, "/tasks?show=queued")
    numbers = page.locator(".row .number")

    expect(numbers).to_have_text([f"#{id}" for id in (urgent, *usual[:-1])])
    page.get_by_role("link", name="Next page").click()
    expect(numbers).to_have_text([f"#{usual[-1]}", f"#{held}"])

    crew.call("POST", "/v1/tasks:batchControl", ids=usual, cancel={})
    page.goto(f"/tasks/{urgent}")
    button(page, "Undrain laptop").click()
    expect(state(page)).to_have_text("Succeeded")

    crew.call("POST", "/v1/machines/laptop:drain")
    soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    late = crew.queue("true", agent="shell", latestStartTime=soon)
    page.goto("/tasks?show=stuck")
    button(page.locator(f"#row-{late}"), "Let it start").click()
    button(page.locator(f"#row-{late}"), "Undrain laptop").click()
    crew.until(late, "SUCCEEDED")


def test_a_task_that_asks_says_whether_its_run_is_sandboxed(crew, visitors):
    id = crew.queue("ask true")
    assert not crew.until(id, "NEEDS_INPUT").get("sandboxed")

    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    expect(page.locator("dt:text-is('Sandbox') + dd")).to_have_text("Off")
