"""Reading a conversation, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.chat.harness import add, put
from tests.dashboard.crew import calls, talk
from tests.support.browser import button

pytestmark = pytest.mark.slow
# Scrolls to the top, and returns an item's position before an older page can have loaded.
TO_TOP = """item => {
    document.getElementById('scroller').scrollTop = 0;
    return item.getBoundingClientRect().top;
}"""


@pytest.fixture
def read(crew, visitors):
    def read(writes):
        id = crew.conversation(writes)
        return id, visitors.log_in(crew.boss, f"/conversations/{id}")

    return read


def item(page, seq):
    return page.locator(f'[data-seq="{seq}"]')


def seqs(page):
    return page.locator(".item").evaluate_all("items => items.map(it => Number(it.dataset.seq))")


def test_older_pages_load_on_scroll_and_nothing_jumps(read):
    # The second page ends with tool calls, whose group absorbs the first page's lone top call.
    _, page = read([*talk(95, "old"), *calls(6), *talk(199)])
    expect(item(page, 300)).to_be_in_viewport()

    for watched, oldest in ((201, 101), (102, 1)):
        top = item(page, watched).evaluate(TO_TOP)
        expect(item(page, oldest)).to_be_attached()
        assert item(page, watched).bounding_box()["y"] == pytest.approx(top, abs=2)

    assert seqs(page) == [*range(1, 301)]
    expect(button(page, "Earlier items")).to_be_hidden()


def test_a_long_folded_run_is_loaded_only_as_far_as_asked(read):
    _, page = read(calls(2000))
    expect(page.locator(".group > summary")).to_have_text("200 tool calls")

    button(page, "Earlier items").click()

    expect(page.locator(".group > summary")).to_have_text("300 tool calls")


def test_it_follows_new_items_until_the_reader_scrolls_up(crew, read):
    id, page = read(talk(60))
    crew.write(id, talk(40, "new"))
    expect(item(page, 100)).to_be_in_viewport()

    item(page, 1).evaluate(TO_TOP)
    expect(button(page, "Latest")).to_be_visible()
    crew.write(id, talk(40, "newer"))
    expect(item(page, 140)).to_be_attached()
    expect(item(page, 1)).to_be_in_viewport()

    button(page, "Latest").click()
    expect(item(page, 140)).to_be_in_viewport()
    crew.write(id, talk(5000, "flood"))
    expect(item(page, 5140)).to_be_in_viewport()
    shown = seqs(page)
    assert len(shown) <= 2000 and shown == [*range(shown[0], 5141)]


def test_an_open_call_stays_open_while_it_grows_and_joins_a_run(crew, read):
    id, page = read([put("a", 1, complete=False, tool={"command": "make", "output": "one\n"})])
    item(page, 1).locator("summary").click()
    expect(page.locator(".output")).to_have_text("one")

    crew.write(id, [add("a", 2, complete=True, tool={"output": "two"}), *calls(2), *talk(60)])

    expect(page.locator(".output")).to_have_text("one two")
    expect(page.locator(".output")).to_be_in_viewport()
    expect(button(page, "Latest")).to_be_visible()


def test_steps_and_undone_items_are_folded(read):
    edit = {"title": "Edit", "diffs": [{"path": "a.py", "patch": "@@ -1 +1 @@\n-a\n+return 1\n"}]}
    _, page = read(
        [
            put("asked", user="wrong turn", undone=True),
            put("said", assistant="regretted", undone=True),
            put("thought", reasoning="pondering"),
            put("edit", tool=edit),
            put("failed", tool={"command": "false", "exit_code": 1}),
        ]
    )
    folds = page.locator(".group > summary")
    expect(folds).to_have_text(["2 items undone", "2 tool calls · 1 thought · 1 failed"])
    expect(page.get_by_text("regretted")).to_be_hidden()

    folds.first.click()
    folds.last.click()
    item(page, 4).locator("summary").click()

    expect(page.get_by_text("regretted")).to_be_visible()
    expect(page.locator(".patch .added .c-keyword")).to_have_text("return")


def test_markdown_that_is_slow_to_draw_holds_up_no_call(crew, visitors):
    page = visitors.log_in(crew.boss, "/search")
    id = crew.conversation(put(str(n), assistant="*a\n" * 25_000) for n in range(2))
    with page.expect_request("**/items"):
        page.evaluate(
            """async (path) => {
                const { send } = await import("/static/api.js");
                send(path).then(() => (window.drawn = true));
            }""",
            f"/conversations/{id}/items",
        )

    answered = 0
    while not page.evaluate("window.drawn"):
        crew.call("GET", "/v1/machines")
        answered += 1

    assert answered > 3
