"""The search page, and the ways from it into a conversation."""

import pytest
from playwright.sync_api import expect

from tests.chat.harness import put
from tests.dashboard.crew import talk
from tests.support.browser import button

pytestmark = pytest.mark.slow


def test_every_filter_counts_and_takes_what_the_lists_show(crew, visitors):
    visitors.tolerate("status of 400")
    said = [put("a", user="a medlar")]
    crew.conversation(said, title="Über quinces", agent="codex", directory="/srv/orchard/src")
    crew.conversation(said, title="Jam", agent="claude", directory="/srv/orchards")
    page = visitors.log_in(crew.boss, "/search?query=%C3%BCber+Q")
    expect(page.locator("a.name")).to_have_text(["Über quinces"])

    for filters in ("agent=Codex", "directory=orchard", "directory=~/orchard/src"):
        page.goto(f"/search?also=medlar&{filters}")
        expect(page.locator("#hits .facts span")).to_have_text(["codex", "src", "user"])

    page.goto("/search?kind=error")
    expect(page.get_by_role("alert")).to_contain_text("type the text")
    expect(page.locator("a.name")).to_have_count(0)


def test_the_switch_takes_a_pattern_and_a_hit_opens_at_its_match(crew, visitors):
    visitors.tolerate("status of 400")
    crew.conversation([put("a", user="Picked 12 Medlars")])
    page = visitors.log_in(crew.boss, "/search")
    page.get_by_label("Regular expression").check()

    page.get_by_label("Text to find").fill(r"\d+ (medlar")
    button(page, "Search").click()
    expect(page.get_by_role("alert")).to_contain_text("at character 5: missing )")
    page.get_by_label("Text to find").fill(r"\d+ (medlar|quince)")
    button(page, "Search").click()
    expect(page.locator("#hits mark")).to_have_text("12 Medlar")

    page.locator("#hits a.name").click()
    expect(page.locator("#find input[type=search]")).to_have_value("12 Medlar")


def test_a_long_conversation_jumps_to_its_start_and_says_what_is_not_imported(crew, visitors):
    visitors.tolerate("status of 404")
    call = put("call", tool={"title": "Delegate", "subagent_conversation_id": "claude-absent"})
    id = crew.conversation([call, *talk(900)])
    page = visitors.log_in(crew.boss, f"/conversations/{id}")

    page.locator("#scroller").press("PageUp")
    button(page, "Start").click()
    expect(page.locator('[data-seq="2"]')).to_be_in_viewport()

    page.get_by_text("Delegate").click()
    page.get_by_role("link", name="The subagent's conversation").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Not imported")
    expect(page.locator("main code")).to_have_text("shiftboss import")
