"""Every page, with hostile and long text in every field, on a laptop and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.chat.harness import put
from tests.dashboard.test_rendering import bodies
from tests.support.browser import LAPTOP, PHONE, button, scrolls_sideways
from tests.support.repositories import make_repository

pytestmark = pytest.mark.slow
TAG = "\"'><img src=x class=planted onerror=alert(1)>"
ACTIVE = ".planted, main img, main script, main iframe, [href^=javascript i], [onerror]"
# Finds controls outside the viewport. The task's page clips overflow instead of scrolling, so a
# check for a scrollbar would miss them.
OFF_THE_EDGE = """() => [...document.querySelectorAll("button, input, textarea, .state, h1, .item")]
    .filter(it => it.checkVisibility() && it.getBoundingClientRect().right > innerWidth + 1)
    .map(it => it.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def paths(crew, tmp_path_factory):
    picture = f"{crew.boss.endpoints['http']}/static/logo.svg"
    text = f"{TAG}</textarea><script>alert(1)</script> [a](javascript:alert(1)) ![b]({picture}) "
    text += "W" * 150
    project = make_repository(tmp_path_factory.mktemp("hostile") / TAG)
    usual = {"directory": project, "title": TAG + "W" * 60}
    edit = f"edit <img>{'W' * 90}.html {text}"
    ids = {
        crew.queue(edit, f"say {text}", **usual): "SUCCEEDED",
        crew.queue(f"ask echo {text}", **usual): "NEEDS_INPUT",
        crew.queue(f"plan {text}", planOnly=True, **usual): "NEEDS_INPUT",
        crew.queue(f"ask_{edit}", access="ACCESS_ASK", **usual): "NEEDS_INPUT",
        crew.queue(text, agent="shell", **usual): "FAILED",
        crew.queue(text, model=TAG, earliestStartTime="2199-01-01T00:00:00Z", **usual): "QUEUED",
    }
    for id, state in ids.items():
        crew.until(id, state)
    crew.call("POST", "/v1/tasks/2:send", text=text)
    place = {"path": f"<img>{'W' * 90}.html", "line": 1, "quote": text}
    crew.call("POST", "/v1/tasks/1/comments", text=text, **place)
    crew.call("POST", "/v1/tasks/6:pause", reason=text)
    crew.call("POST", "/v1/tokens", role="ROLE_VIEWER", title=TAG)
    [known] = crew.call("GET", "/v1/projects")["projects"]
    allowed = f"/v1/projects/{known['id']}?updateMask=allowedCommands"
    crew.call("PATCH", allowed, allowedCommands=["echo '</textarea><img class=planted>'"])
    writes = [put(f"{TAG}/{n}", **body) for n, body in enumerate(bodies(lambda: text))]
    stored = crew.conversation(writes, title=text, agent=TAG, directory=f"/{TAG}")
    return [
        *("/", "/tasks", "/tasks?show=review", "/tasks/1/diff", "/review", "/settings"),
        *(f"/tasks/{id}" for id in ids),
        *("/search", f"/search?query={TAG}&also={TAG}", f"/conversations/{stored}"),
        f"/conversations/{stored}?find={TAG}",
    ]


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_it_stays_text_and_within_the_screen(crew, visitors, paths, viewport):
    page = visitors.log_in(crew.boss, viewport=viewport)
    for path in paths:
        page.goto(path)
        page.locator("main details:not(.menu)").evaluate_all("all => all.map(it => it.open = true)")
        expect(page.locator("[data-bodiless]")).to_have_count(0)

        expect(page.locator("main")).to_contain_text(TAG)
        assert page.locator(ACTIVE).count() == 0, path
        assert not scrolls_sideways(page), path
        assert page.evaluate(OFF_THE_EDGE) == [], path


def test_a_phone_reaches_the_answer_the_menus_and_the_details(crew, visitors, paths):
    page = visitors.log_in(crew.boss, "/tasks/3", viewport=PHONE)
    button(page, "Approve").scroll_into_view_if_needed()  # It follows the whole of a long plan.
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)

    page.locator("#pause-menu summary").click()
    expect(button(page, "For 1 hour")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    button(page, "Details").click()
    expect(page.get_by_text("Worktree", exact=True)).to_be_visible()
