"""A command's long output opens at its end, and all of it can be reached."""

import pytest
from playwright.sync_api import expect

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_dashboard.rendering import items, output
from tests.chat.harness import add, put
from tests.dashboard.test_find import Bar
from tests.support.browser import button
from tests.support.checks import wait_until

LINES = 60_000
SHOWN = "() => [...document.querySelectorAll('.command-output')].map(it => it.innerText).join('')"
TO_TOP = "document.getElementById('scroller').scrollTop = 0"
# The top of a line of the output, on the screen.
TOP_OF = """line => {
    const texts = document.createTreeWalker(timeline, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const at = `\\n${texts.currentNode.data}`.indexOf(`\\n${line}\\n`), range = new Range();
        if (at < 0) continue;
        range.setStart(texts.currentNode, at);
        range.setEnd(texts.currentNode, at + 1);
        return range.getBoundingClientRect().top;
    }
}"""


def numbered(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


@pytest.mark.parametrize(
    ("text", "tail"),
    [
        pytest.param("", "", id="empty"),
        pytest.param(numbered(1, 200), numbered(1, 200), id="few lines"),
        pytest.param(numbered(1, 201), numbered(2, 201), id="one line more"),
        pytest.param(("x" * 2999 + "\n") * 9, ("x" * 2999 + "\n") * 6, id="long lines"),
        pytest.param("x" * 50_000 + "\nend\n", "x" * 19_995 + "\nend\n", id="one huge line"),
    ],
)
def test_the_tail_is_a_few_screens(text, tail):
    assert text[output.start_of_tail(text) :] == tail


def test_both_sides_of_the_cut_stay_text():
    html = items.tail_to_html([Item(command_output={"text": "<b>\n" * 300})])
    assert (html.count("&lt;b&gt;\n"), "<b>" in html, "hidden" in html) == (300, False, True)


@pytest.fixture(scope="module")
def path(crew):
    id = crew.queue(f"seq {LINES}", agent="shell")
    search = f"/v1/search?conversationId={crew.until(id, 'SUCCEEDED')['conversationId']}"
    wait_until(lambda: crew.call("GET", f"{search}&query={LINES}")["hits"])
    return f"/tasks/{id}"


@pytest.mark.slow
def test_it_opens_with_the_last_lines_and_scrolls_back_through_all(crew, visitors, path):
    page = visitors.log_in(crew.boss, path)
    assert page.evaluate(SHOWN).split() == numbered(LINES - 199, LINES).split()

    top = page.evaluate(f"line => ({TO_TOP}, ({TOP_OF})(line))", LINES - 190)
    expect(page.locator("[data-head]")).to_be_visible()
    assert page.evaluate(TOP_OF, LINES - 190) == pytest.approx(top, abs=2)

    wait_until(lambda: (page.evaluate(TO_TOP), page.locator("#earlier").is_hidden())[1])
    assert page.evaluate(SHOWN).split() == numbered(1, LINES).split()


@pytest.mark.slow
def test_start_and_latest_lead_to_either_end(crew, visitors, path):
    page = visitors.log_in(crew.boss, path)
    page.evaluate("scroller.scrollTop -= 500")

    button(page, "Start").click()
    expect(page.locator(".command-output").first).to_contain_text("1 2 3 4")
    assert page.locator(".command-output").count() == 1
    button(page, "Latest").click()

    expect(page.locator(".command-output")).to_contain_text(str(LINES))
    assert 0 < page.evaluate(TOP_OF, LINES) < page.viewport_size["height"]


@pytest.mark.slow
@pytest.mark.parametrize("line", [10_001, 33_333, LINES - 1000, LINES - 1])
def test_a_hit_is_shown_and_stays_in_place_when_the_bar_closes(crew, visitors, path, line):
    page = visitors.log_in(crew.boss, path)
    bar = Bar(page)
    bar.field.fill(str(line))
    bar.shows("1 of 1")
    top = bar.current.bounding_box()["y"]

    bar.field.press("Escape")

    expect(page.locator("mark")).to_have_count(0)
    assert page.evaluate(TOP_OF, line) == pytest.approx(top, abs=60)  # The bar's height.


@pytest.mark.slow
def test_output_that_grows_does_not_move_what_is_being_read(crew, visitors):
    id = crew.conversation([put("a", 1, complete=False, command_output=numbered(1, 5000))])
    page = visitors.log_in(crew.boss, f"/conversations/{id}")
    page.evaluate("scroller.scrollTop -= 500")
    expect(button(page, "Latest")).to_be_visible()
    top = page.evaluate(TOP_OF, 4960)

    crew.write(id, [add("a", 2, complete=True, command_output=numbered(5001, 5100))])

    expect(page.locator(".command-output")).to_contain_text("5100")
    assert page.evaluate(TOP_OF, 4960) == pytest.approx(top, abs=2)
