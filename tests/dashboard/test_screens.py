"""Real desktops, through the system's noVNC."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from shiftboss_desktops.providers.guest import layout
from tests.dashboard.crew import Crew
from tests.e2e.test_desktops import removing_desktops
from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.checks import require, require_program, wait_until

pytestmark = pytest.mark.slow
# A client that ignores the page's rules, and types a line.
TYPE_ANYWAY = """async ([id, line]) => {
    const { default: RFB } = await import("/novnc/core/rfb.js");
    const url = `ws://${location.host}/v1/desktops/${id}:attach`;
    const wsProtocols = ["binary", `bearer.${localStorage.token}`];
    const session = new RFB(document.createElement("div"), url, { wsProtocols });
    await new Promise((done) => session.addEventListener("connect", done));
    for (const character of line) session.sendKey(character.codePointAt(0));
    session.sendKey(0xff0d);
}"""


@pytest.fixture
def crew(boss):
    require(Path("/usr/share/novnc").exists(), "the package novnc")
    for name in (layout.X_SERVERS[0], "openbox", "xterm", "xprop"):
        (boss.bin / name).symlink_to(require_program(name))
    crew = Crew(boss, "[desktops]\nmax_running = 1").up()
    with removing_desktops(boss):
        yield crew


def test_desktops_are_made_queued_shown_stopped_and_deleted(crew, visitors):
    visitors.tolerate("status of 400", "status of 503")  # A thumbnail of one that has just stopped.
    page = visitors.log_in(crew.boss, "/desktops", viewport=PHONE)
    expect(page.get_by_text("No desktops yet")).to_be_visible()

    for name in ("first", "second"):
        page.get_by_label("The new desktop's name").fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_label("The new desktop's name")).to_have_value("")

    expect(page.locator("#queue")).to_contain_text("at its limit of 1")
    expect(page.get_by_alt_text("The screen of first")).to_have_js_property("naturalWidth", 640)
    assert not scrolls_sideways(page)
    button(page.locator("#desktop-1"), "Stop").click()
    expect(page.locator("#desktop-2 .state")).to_have_text("Running")
    button(page.locator("#desktop-1"), "Start").click()
    expect(page.locator("#queue")).to_contain_text("first")
    page.goto("/desktops/1")
    expect(page.locator("#screen-status")).to_contain_text("once the desktop runs")
    button(page, "Delete").click()
    expect(page.locator("h1")).to_have_text("Desktops")
    expect(page.locator("#queue, #desktop-1")).to_have_count(0)


def test_a_tasks_desktop_is_stopped_only_after_a_question_and_its_page_says_so(
    crew, visitors, tmp_path
):
    visitors.tolerate("status of 400", "status of 503")  # A thumbnail of one that has just stopped.
    gate, seen = tmp_path / "gate", tmp_path / "seen"
    id = crew.queue(f"wait {gate}", f"run xprop -root && touch {seen}", desktop=True)
    crew.until(id, "RUNNING")
    page = visitors.log_in(crew.boss, "/desktops")

    with page.expect_event("dialog") as asked:
        button(page, "Stop").click()
    assert f"Task {id} is using it" in asked.value.message
    expect(page.locator("#desktop-1 .state")).to_have_text("Stopped")
    page.goto(f"/tasks/{id}")
    expect(page.locator("#no-screen")).to_contain_text("Its desktop is stopped")
    button(page, "Start its desktop").click()
    expect(page.locator("#no-screen")).to_have_count(0)

    gate.touch()
    crew.until(id, "SUCCEEDED")
    assert seen.exists()


def test_an_owner_takes_over_and_types_and_a_viewer_cannot(crew, visitors, tmp_path):
    marks = tmp_path / "m"
    marks.mkdir()
    crew.boss("desktop", "create", "qa")
    viewer = visitors.log_in(crew.boss, "/desktops/1", viewer=True)
    expect(viewer.locator("#screen-status")).to_have_text("Watching.")
    expect(viewer.locator("main button")).to_have_count(0)
    viewer.evaluate(TYPE_ANYWAY, [1, f"touch {marks}/viewer"])
    page = visitors.stranger(crew.boss)
    page.goto(crew.boss("desktop", "open", "qa").stdout.strip())
    expect(page.locator("#screen-status")).to_have_text("Watching.")
    page.locator("canvas").press_sequentially(f"touch {marks}/watching\n")

    button(page, "Take over").click()
    page.keyboard.type(f"touch {marks}/Owner\n")
    wait_until((marks / "Owner").exists)
    page.keyboard.press("Shift+Escape")
    expect(button(page, "Take over")).to_be_focused()

    phone = visitors.log_in(
        crew.boss, "/desktops/1", viewport=PHONE, has_touch=True, is_mobile=True
    )
    button(phone, "Take over").tap()
    phone.get_by_label("Text to type on the desktop").fill(f"touch {marks}/phone")
    phone.keyboard.press("Enter")
    wait_until((marks / "phone").exists)
    assert not scrolls_sideways(phone)
    assert {path.name for path in marks.iterdir()} == {"Owner", "phone"}


def test_handing_back_leaves_no_key_held(crew, visitors):
    crew.boss("desktop", "create", "qa")
    page, sent = visitors.log_in(crew.boss), []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    page.goto("/desktops/1")
    button(page, "Take over").click()

    page.keyboard.press("Shift+Escape")

    def shift_is_down():
        """Each key event has its direction after its type, and then the keysym."""
        page.evaluate("0")  # Playwright delivers events only during a call.
        return [
            any(frame[2:4] if frame[0] == 255 else frame[1:2])
            for frame in sent
            if frame[4:8] == b"\0\0\xff\xe1"
        ]

    wait_until(lambda: shift_is_down() == [True, False])
