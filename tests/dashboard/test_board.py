import itertools

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, scrolls_sideways

pytestmark = pytest.mark.slow
_numbers = itertools.count(1)


@pytest.fixture
def space(crew):
    """A workspace in which nothing starts, so that only the test moves its cards."""
    return crew.call("POST", "/v1/workspaces", id=f"w{next(_numbers)}", maxRunning=0)["id"]


def card_of(crew, id):
    return crew.call("GET", f"/v1/cards/{id}")


def put_off(crew, id, times):
    with crew.boss.http() as http:
        for column in ("COLUMN_NEXT", "COLUMN_LATER") * times:
            http.patch(f"/v1/cards/{id}", json={"column": column}).raise_for_status()


def tap_once(target):
    """The page ignores the second of two quick taps in one place, so tap the margin first."""
    target.page.touchscreen.tap(1, 100)
    target.tap()


def tile(page, column, id):
    return page.locator(f"#column-{column} #card-{id}")


def test_a_card_that_is_dragged_to_next_runs_and_is_seen_to_be_done(crew, visitors):
    id = crew.queue("true", agent="shell", column="COLUMN_LATER")
    page = visitors.log_in(crew.boss, "/board")
    tile(page, "later", id).drag_to(page.locator("#column-future"))
    expect(page.locator("#toasts")).to_contain_text("It stays queued, and does not start.")
    tile(page, "future", id).drag_to(page.locator("#column-next"))
    expect(tile(page, "done", id)).to_contain_text("Succeeded")
    assert len(card_of(crew, id)["moves"]) == 4


def test_keys_pick_a_card_and_move_it_and_the_focus_follows(crew, visitors, space):
    first, second = (crew.queue("say", workspace=space) for _ in range(2))
    page = visitors.log_in(crew.boss, f"/board?workspace={space}")
    tile(page, "next", first).get_by_role("link").focus()
    page.keyboard.press("ArrowDown")
    for key, column in (("Shift+ArrowRight", "later"), ("5", "awaiting")):
        page.keyboard.press(key)
        expect(tile(page, column, second).locator(".name")).to_be_focused()
    for key in ("ArrowLeft", "Tab", "Enter", "Tab", "Enter"):  # To the other card, and its menu.
        page.keyboard.press(key)
    expect(tile(page, "now", first).locator(".name")).to_be_focused()
    assert card_of(crew, second)["deferralCount"] == 1


def test_on_a_phone_a_card_is_moved_by_its_menu_and_blocked_on_its_page(crew, visitors, space):
    id = crew.queue("say", workspace=space, title="<b>" + "long" * 49)
    page = visitors.log_in(crew.boss, viewport=PHONE, has_touch=True)
    page.get_by_role("link", name="Board").tap()
    page.get_by_text("Workspace: all").tap()
    assert not scrolls_sideways(page)
    page.get_by_role("link", name=space).tap()
    page.get_by_label(f"Move #{id}").tap()
    assert not scrolls_sideways(page)
    button(page, "Awaiting").tap()
    tile(page, "awaiting", id).get_by_role("link").tap()

    visitors.tolerate("status of 400")
    page.get_by_label("one a line").fill("x" * 201)
    tap_once(button(page, "Add blocker"))
    expect(page.get_by_role("alert")).to_contain_text("over 200 characters")
    page.get_by_label("one a line").fill("the key\n\n</textarea><script>alert(1)</script>")
    tap_once(button(page, "Add blocker"))
    blockers = ["the key", "</textarea><script>alert(1)</script>"]
    expect(page.locator("#blocker-sets .blockers li")).to_have_text(blockers)
    assert not scrolls_sideways(page)
    page.get_by_role("link", name="Open the task").tap()
    expect(page.locator("#task-facts")).to_contain_text(f"Awaiting Blockers{'; '.join(blockers)}")

    page.goto(f"/board/{id}")
    for text in blockers:
        tap_once(button(page, f"Remove {text}"))
    expect(page.locator("#blocker-sets .row").first).to_contain_text("Cleared")


def test_a_viewer_sees_what_is_put_off_and_pages_back_but_changes_nothing(crew, visitors, space):
    ids = [crew.queue("say", workspace=space, column="COLUMN_LATER") for _ in range(22)]
    page = visitors.log_in(crew.boss, f"/board?workspace={space}", viewer=True)
    page.get_by_role("link", name="2 more").click()
    expect(page.locator(".tile")).to_have_count(22)
    put_off(crew, ids[-1], 33)
    page.get_by_role("link", name="1 put off again and again").click()
    expect(page.locator(".tile")).to_contain_text(["Deferred 33×"])
    expect(page.locator(".tile[draggable], .tile .menu")).to_have_count(0)

    page.locator(".tile.chronic").get_by_role("link").click()
    expect(page.locator("#moves .row")).to_have_count(64)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#moves .row > div")).to_have_text(["Next → Later", "Later → Next"])
    expect(page.locator("main form")).to_have_count(0)
