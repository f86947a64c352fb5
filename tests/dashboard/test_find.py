"""The find bar, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.chat.harness import add, put
from tests.dashboard.crew import calls, talk
from tests.support.browser import button

pytestmark = pytest.mark.slow


class Bar:
    def __init__(self, page, query=None):
        self.page = page
        self.field = page.get_by_label("Find in this conversation")
        self.count = page.locator("#find output")
        self.current = page.locator("mark.current")
        page.keyboard.press("Control+f")
        expect(self.field).to_be_focused()
        if query:
            page.keyboard.type(query)

    def shows(self, count, seq=None):
        expect(self.count).to_have_text(count)
        expect(self.current).to_be_in_viewport()
        if seq:
            expect(self.page.locator(f'[data-seq="{seq}"] mark.current')).to_have_count(1)

    def step(self, count, seq=None, *, key="Enter", times=1):
        for _ in range(times):
            self.field.press(key)
        self.shows(count, seq)


@pytest.fixture
def find(crew, visitors):
    def find(query, writes):
        id = crew.conversation(writes)
        bar = Bar(visitors.log_in(crew.boss, f"/conversations/{id}"), query)
        bar.id = id
        return bar

    return find


@pytest.mark.parametrize("later", [talk, calls])
def test_a_match_folded_ten_thousand_items_back_is_loaded_and_opened(find, later):
    hidden = put("it", tool={"command": "cat log", "output": "hay\n" * 300 + "the Needle\n"})
    bar = find("needle", [*talk(150, "early"), *calls(3, "first"), hidden, *later(10_000)])

    bar.shows("1 of 1", 154)

    expect(bar.current).to_have_text("Needle")
    assert bar.page.locator(".item").count() < 1000
    bar.field.press("Escape")
    expect(bar.page.locator("mark")).to_have_count(0)
    expect(bar.page.locator('[data-seq="154"]')).to_be_in_viewport()
    button(bar.page, "Latest").click()
    expect(bar.page.locator('[data-seq="10154"]')).to_be_attached()
    bar.page.keyboard.press("Meta+f")
    bar.shows("1 of 1", 154)


def test_next_goes_to_older_matches_an_items_last_before_its_first(find):
    bar = find("ab", [put("a", user="aB"), put("b", assistant="Ab then AB"), *talk(2)])

    for count, text in [("1 of 3", "AB"), ("2 of 3", "Ab"), ("3 of 3", "aB"), ("1 of 3", "AB")]:
        bar.shows(count)
        expect(bar.current).to_have_text(text)
        button(bar.page, "Next match, older").click()
    bar.step("3 of 3", 1, key="Shift+Enter", times=2)


def test_it_pages_past_two_hundred_hits_and_wraps_both_ways(find):
    bar = find("line", talk(230))
    bar.shows("1 of 230", 230)

    bar.step("2 of 230", 229)
    bar.step("201 of 230", 30, times=199)
    bar.step("230 of 230", 1, times=29)
    bar.step("1 of 230", 230)

    bar.page.reload()
    Bar(bar.page, "line").shows("1 of 230", 230)
    bar.step("230 of 230", 1, key="Shift+Enter")


def test_a_capped_count_says_so_and_is_never_below_the_place(find):
    bar = find("ab", [put(str(n), note="ab " * 20) for n in range(300)])
    bar.shows("1 of 5,000+", 300)

    bar.page.goto(f"/conversations/{bar.id}?find=ab&at=1")

    bar.shows("6,000 of 6,000", 1)


def test_each_counted_match_is_a_highlight_that_shows(find):
    patch = "@@ -1 +1 @@\n-x = 'iσ'\n+x = 'Iς' # iΣ\n"
    bar = find(
        "İς",
        [
            put("bold", assistant="**iσ** and `İΣ`\n\n```python\nprint('iς')\n```"),
            put("link", assistant="[text](http://a.example/iσ)"),
            put("thought", reasoning="İİİİ iσ"),
            put("edit", tool={"title": "Edit iσ", "diffs": [{"path": "iσ.py", "patch": patch}]}),
            put("cut", tool={"command": "cat", "output": f"iσ\n{'hay hay' * 40_000}\niΣ"}),
            put("undone", user="iσ", undone=True),
        ],
    )

    bar.shows("1 of 13", 6)
    for place in range(2, 14):
        bar.step(f"{place} of 13")
    expect(bar.page.locator("#timeline mark:visible")).to_have_count(13)


@pytest.mark.parametrize("late", ["**/v1/search?*query=first*", "**/items?*query=first*"])
def test_a_late_answer_to_an_earlier_query_is_dropped(find, late):
    bar = find(None, [*talk(3, "first"), *talk(300), put("it", user="second")])
    held = []
    bar.page.route(late, lambda route: held.append(route))
    with bar.page.expect_request(late):
        bar.field.fill("first")
    bar.field.fill("second")
    bar.shows("1 of 1", 304)

    with bar.page.expect_event("requestfinished", lambda request: "=first" in request.url):
        held[0].continue_()

    bar.step("1 of 1", 304)
    expect(bar.page.locator("mark")).to_have_text(["second"])


def test_the_count_grows_with_the_conversation_and_the_match_stays_in_view(crew, find):
    bar = find("needle", talk(3))
    expect(bar.count).to_have_text("No matches")

    crew.write(bar.id, [put("a", 1, complete=False, assistant="a nee")])
    crew.write(bar.id, [add("a", 2, complete=True, assistant="dle")])
    bar.shows("1 of 1", 4)
    bar.field.fill("a needle")
    expect(bar.current).to_have_text("a needle")
    crew.write(bar.id, [*talk(80, "more"), put("b", assistant="a needle, a needle")])

    bar.shows("3 of 3", 4)
    bar.step("2 of 3", 85, key="Shift+Enter")


def test_a_hit_of_the_search_page_opens_at_its_match(crew, visitors):
    thought = put("it", reasoning="a Kumquat, or a kumquat")
    writes = [thought, *talk(400), put("last", user="kumquat")]
    crew.conversation(writes, title="Fruit", agent="codex")
    crew.conversation([put("a", reasoning="kumquat")], title="Other", agent="claude")
    page = visitors.log_in(crew.boss, "/search")

    page.get_by_label("Text to find").fill("kumquat")
    page.keyboard.press("Enter")
    expect(page.locator("h2")).to_have_text("4 matches")
    page.get_by_text("Filters").click()
    page.get_by_label("Agent").fill("codex")
    page.get_by_label("Kind").select_option("Reasoning")
    page.get_by_label("Since").fill("2001-01-01")
    button(page, "Search").click()
    expect(page.locator("h2")).to_have_text("2 matches")
    page.get_by_role("link", name="Fruit").click()

    expect(page.locator("#find output")).to_have_text("3 of 3")
    expect(page.locator("mark.current")).to_have_text("Kumquat")
    expect(page.locator("mark.current")).to_be_in_viewport()
