"""What a person decides on can be seen whole, and answered, on any screen."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, scrolls_sideways

pytestmark = pytest.mark.slow
SCREENS = [{"width": w, "height": h} for w, h in ((320, 568), (720, 360), (390, 844), (1360, 900))]
CLIPPED = """(cards) => cards.flatMap((card) => [card.parentElement, ...card.querySelectorAll("*")])
    .filter((it) => getComputedStyle(it).overflow !== "visible" && !it.matches("input, svg"))
    .filter((it) => it.scrollHeight > it.clientHeight + 1 || it.scrollWidth > it.clientWidth + 1)
    .map((it) => it.className || it.tagName)"""
ON_TOP = """(it) => {
    const { left, right, top, bottom } = it.getBoundingClientRect();
    const edges = [top + 1, bottom - 1];
    return edges.every((y) => document.elementFromPoint((left + right) / 2, y) === it);
}"""


def test_no_part_of_a_request_or_a_last_message_is_hidden(crew, visitors, repository):
    lines, long = "\\n".join(f"line {n}\\n" for n in range(30)), "x" * 600
    asks = [
        crew.queue(f"ask echo {long} {long} {long}; echo tail"),
        crew.queue(f"ask_edit notes.txt {long}\\n{lines}", access="ACCESS_ASK"),
        crew.queue(f"plan {lines}\\n```\\n{long}\\n```", planOnly=True),
    ]
    done = crew.queue("edit notes.txt mine", f"say {lines}Do not merge.", directory=repository)
    for id in asks:
        crew.until(id, "NEEDS_INPUT")
    crew.until(done, "SUCCEEDED")
    page = visitors.log_in(crew.boss)

    for path, count in (("/", 4), *((f"/tasks/{id}", 1) for id in asks)):
        page.goto(path)
        cards = page.locator(".asks, .card:has(.last-message)")
        expect(cards).to_have_count(count)
        for screen in SCREENS:
            page.set_viewport_size(screen)
            assert cards.evaluate_all(CLIPPED) == [], (path, screen)
            assert not scrolls_sideways(page)


def test_approve_and_the_chosen_tab_are_on_the_screen(crew, visitors, repository):
    id = crew.queue("stream 30 0", "ask make test", directory=repository)
    crew.until(id, "NEEDS_INPUT")
    page = visitors.log_in(crew.boss)

    for path, target in (
        (f"/tasks/{id}", button(page, "Approve")),
        ("/tasks?show=cancelled", page.locator(".tabs [aria-current]")),
    ):
        page.goto(path)
        expect(target).to_be_visible()
        page.wait_for_load_state()
        for screen in SCREENS:
            page.set_viewport_size(screen)
            target.click(trial=True, scroll="none")
            assert target.evaluate(ON_TOP), (path, screen)
