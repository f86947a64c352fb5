"""A press does what the user saw, whatever the page does meanwhile."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button
from tests.support.checks import wait_until

FAR_OFF = "2199-01-01T00:00:00Z"
# Playwright's own list of what a page has received would miss the events of a stream.
KEEP_EVENTS = """
    window.received = "";
    window.TextDecoderStream = class extends TransformStream {
        constructor(decoder = new TextDecoder()) {
            super({ transform(bytes, out) {
                const text = decoder.decode(bytes, { stream: true });
                window.received += text;
                out.enqueue(text);
            } });
        }
    };
"""


@pytest.fixture(autouse=True)
def nothing_left_asking(crew):
    yield
    for task in crew.call("GET", "/v1/tasks")["tasks"]:
        crew.call("POST", f"/v1/tasks/{task['id']}:archive")


def asking(crew, command, directory):
    id = crew.queue(f"ask {command}", directory=directory)
    crew.until(id, "NEEDS_INPUT")
    return id


def with_stopped_clock(page):
    """The page's timers then run only when the test says so."""
    page.add_init_script(KEEP_EVENTS)
    page.goto("about:blank")
    page.clock.pause_at(datetime.now(UTC) + timedelta(hours=1))
    page.goto("/")
    wait_until(lambda: page.evaluate("window.received"))
    page.clock.run_for(1000)
    return page


def card(page, command):
    return page.locator(".asks", has_text=command)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.slow
def test_a_tap_never_answers_a_request_that_took_the_place_of_another(crew, visitors, tmp_path):
    early = crew.queue("wait go", "ask touch early", directory=tmp_path)
    late = asking(crew, "touch late", tmp_path)
    page = with_stopped_clock(visitors.log_in(crew.boss, viewport=PHONE, has_touch=True))
    place = centre(button(card(page, "touch late"), "Approve"))

    (tmp_path / "go").touch()
    expect(card(page, "touch early")).to_be_visible()
    assert centre(button(card(page, "touch late"), "Approve")) == place
    page.clock.run_for(1000)
    page.touchscreen.tap(*place)
    expect(page.locator("#toasts")).to_contain_text(f"task {late}")
    expect(card(page, "touch late")).to_have_count(0)

    assert centre(button(card(page, "touch early"), "Approve")) == place
    page.touchscreen.tap(*place)
    expect(page.locator("#toasts")).to_contain_text("nothing was done")
    assert crew.task(early)["state"] == "TASK_STATE_NEEDS_INPUT"
    page.clock.run_for(1000)
    # The browser counts double taps by the real clock, and a tap in the margin ends the count.
    page.touchscreen.tap(1, 100)
    page.touchscreen.tap(*place)
    expect(page.locator("#toasts")).to_contain_text(f"task {early}")


@pytest.mark.slow
def test_nothing_moves_under_the_mouse_until_it_leaves_or_rests(crew, visitors, tmp_path):
    first, second, _ = (asking(crew, f"touch {name}", tmp_path) for name in ("one", "two", "three"))
    page = with_stopped_clock(visitors.log_in(crew.boss))

    def cancel_under_the_mouse(id, command):
        approve = button(card(page, "touch three"), "Approve")
        place = centre(approve)
        page.mouse.move(*place)
        crew.call("POST", f"/v1/tasks/{id}:cancel")
        crew.until(id, "CANCELLED")
        mark = crew.queue("say", title=f"after {command}", earliestStartTime=FAR_OFF)
        wait_until(lambda: f"row-{mark}" in page.evaluate("window.received"))
        assert centre(approve) == place
        expect(card(page, command)).to_be_visible()

    cancel_under_the_mouse(first, "touch one")
    page.mouse.move(0, 0)
    expect(card(page, "touch one")).to_have_count(0)
    page.clock.run_for(1000)
    cancel_under_the_mouse(second, "touch two")
    page.clock.run_for(4000)
    expect(card(page, "touch two")).to_have_count(0)


@pytest.mark.slow
def test_each_notice_names_its_task(crew, visitors, repository):
    failed = crew.queue("false", agent="shell")
    done = crew.queue("edit notes.txt mine", directory=repository)
    waiting = crew.queue("say", earliestStartTime=FAR_OFF)
    asks = asking(crew, "true", repository)
    crew.call("POST", f"/v1/tasks/{asks}:send", text="say more")
    crew.until(failed, "FAILED")
    crew.until(done, "SUCCEEDED")
    page = visitors.log_in(crew.boss)
    notices = """() => [...document.querySelectorAll("form[data-call] button")]
        .map((button) => ({ ...button.form.dataset, ...button.dataset }))
        .map(({ call, done }) => [call.match(/v1.(?:tasks|cards).(\\d+)/)?.[1], done])
        .filter(([id, done]) => id && done)"""

    for path in ("/", "/board", *(f"/tasks/{id}" for id in (failed, done, waiting, asks))):
        page.goto(path)
        expect(page.locator("[data-done]").first).to_be_attached()
        found = page.evaluate(notices)
        assert found
        assert [text for id, text in found if id not in text] == []


@pytest.mark.slow
def test_quick_moves_of_a_card_all_count_and_start_nothing_on_the_way(crew, visitors):
    id = crew.queue("true", agent="shell", column="COLUMN_LATER")
    page = visitors.log_in(crew.boss, "/board")
    held = []
    page.route("**/v1/cards/*", lambda route: held.append(route), times=1)
    page.locator(f"#card-{id} .name").focus()

    for key in ("Right", "Left", "Right", "Right", "Left"):
        page.keyboard.press(f"Shift+Arrow{key}")
    wait_until(lambda: page.evaluate("true") and held)[0].continue_()

    def columns():
        page.evaluate("true")  # Playwright passes requests on only while it is called.
        moves = crew.call("GET", f"/v1/cards/{id}")["moves"]
        return len(moves) >= 5 and [move["toColumn"] for move in reversed(moves)]

    names = ("FUTURE", "LATER", "FUTURE", "AWAITING", "FUTURE")
    assert wait_until(columns) == [f"COLUMN_{name}" for name in names]
    expect(page.locator(f"#column-future #card-{id} .name")).to_be_focused()
    assert crew.task(id)["state"] == "TASK_STATE_QUEUED"


@pytest.mark.slow
def test_what_is_chosen_for_one_task_is_not_chosen_for_the_next(crew, visitors, repository):
    page = visitors.log_in(crew.boss)
    page.get_by_label("Prompt").fill("say first")
    page.get_by_label("Directory").fill(str(repository))
    page.get_by_label("Priority").select_option("Urgent")
    page.get_by_role("combobox", name="Access").select_option("Full")
    page.get_by_label("Merge once it is ready").check()
    button(page, "Queue task").click()
    expect(page.get_by_label("Prompt")).to_have_value("")

    for _ in range(2):
        expect(page.get_by_label("Directory")).to_have_value(str(repository))
        expect(page.get_by_label("Priority")).to_have_value("PRIORITY_NORMAL")
        expect(page.get_by_role("combobox", name="Access")).to_have_value("")
        expect(page.get_by_label("Merge once it is ready")).not_to_be_checked()
        page.reload()


@pytest.mark.slow
def test_a_message_shows_once_while_the_agent_has_yet_to_answer(crew, visitors, tmp_path):
    id = crew.queue("say begun", "wait go", directory=tmp_path)
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("begun")
    shown = page.get_by_text("wait never").filter(visible=True)
    page.get_by_label("Message").fill("wait never")
    button(page, "Send").click()
    expect(page.locator(".queued-message")).to_be_visible()

    (tmp_path / "go").touch()

    for _ in range(2):
        expect(page.locator("#timeline")).to_contain_text("wait never")
        expect(shown).to_have_count(1)
        page.reload()
    assert crew.task(id)["queuedMessageCount"] == 1


@pytest.mark.slow
def test_the_focus_stays_near_an_answered_request_but_on_no_button(crew, visitors, tmp_path):
    for name in ("one", "two"):
        asking(crew, f"touch {name}", tmp_path)
    page = visitors.log_in(crew.boss)

    button(card(page, "touch one"), "Approve").press("Enter")

    expect(card(page, "touch one")).to_have_count(0)
    expect(page.locator("#needs-you .cards")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#needs-you .card:focus-within")).to_have_count(1)


@pytest.mark.slow
def test_a_press_on_a_changed_button_of_an_open_menu_is_refused_aloud(crew, visitors):
    id = crew.queue("say", earliestStartTime=FAR_OFF)
    page = with_stopped_clock(visitors.log_in(crew.boss))
    page.goto(f"/tasks/{id}")
    page.locator("#pause-menu summary").click()
    pause = button(page, "Until resumed")
    page.evaluate(
        """async () => (await import("/static/steady.js")).steadily(() => {
            document.querySelector("#pause-menu form").style.marginTop = "90px";
        })"""
    )
    page.clock.run_for(1)
    expect(pause).to_have_attribute("data-settling", "")

    page.mouse.click(*centre(pause))

    expect(page.locator("#toasts")).to_contain_text("nothing was done")
    assert "pause" not in crew.task(id)


@pytest.mark.slow
def test_changes_are_not_asked_of_a_plan_that_was_approved_elsewhere(crew, visitors):
    visitors.tolerate("status of 400")
    id = crew.queue("plan Dig", planOnly=True)
    plan = crew.until(id, "NEEDS_INPUT")["pendingApproval"]["id"]
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    def approve_first(route):
        crew.call("POST", f"/v1/tasks/{id}:approve", approvalId=plan)
        expect(page.locator(".asks")).to_have_count(0)
        route.continue_()

    page.route("**/*:send", approve_first)
    page.get_by_label("What to change in the plan").fill("say deeper")
    button(page, "Ask for changes").click()

    expect(page.locator("#toasts")).to_contain_text("no request to answer")
    assert "deeper" not in crew.until(id, "SUCCEEDED").get("lastMessage", "")


@pytest.mark.slow
def test_cancel_says_only_that_it_was_asked_for(crew, visitors):
    id = crew.queue("wait never")
    crew.until(id, "RUNNING")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    button(page, "Cancel").click()

    expect(page.locator("#toasts")).to_have_text(f"Asked to cancel task {id}")
    crew.until(id, "CANCELLED")
