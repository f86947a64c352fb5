"""An agent's questions are answered in a browser at a phone's width."""

import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_accessibility import violations
from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.questions import CLAUDE, CODEX, TOOL, elicit

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

MARKUP = "<img src=x onerror=alert(1)>" + "w" * 200


def asking(crew, *script, **fields):
    id = crew.queue(*script, **fields)
    crew.until(id, "NEEDS_INPUT")
    return id


def test_several_questions_are_answered_together_and_none_in_advance(crew, visitors):
    id = asking(crew, elicit(CLAUDE, XML=MARKUP))
    visitors.tolerate("status of 400")
    page = visitors.log_in(crew.boss, viewport=PHONE)
    assert not violations(page, f"/tasks/{id}")
    database, formats = (page.get_by_role("group", name=name) for name in ("database", "formats"))

    button(page, "Answer").click()
    expect(page.locator(".questions .problem")).to_contain_text("Nothing is answered")
    database.get_by_role("radio", name="Postgres").check()
    database.get_by_role("radio", name="None of these").check()
    database.get_by_role("textbox").fill("Redis")
    formats.get_by_role("checkbox", name="CSV").check()
    formats.get_by_role("checkbox", name=MARKUP).check()
    crew.call("PATCH", f"/v1/tasks/{id}", title="Renamed meanwhile")
    expect(page.locator("h1")).to_contain_text("Renamed meanwhile")
    assert not scrolls_sideways(page)
    button(page, "Answer").click()

    content = json.loads(crew.until(id, "SUCCEEDED")["lastMessage"])["content"]
    assert content == {"question_0_custom": "Redis", "question_1": ["CSV", MARKUP]}
    expect(page.locator("#timeline")).to_contain_text("Redis")


def test_a_viewer_reads_a_tools_form_and_the_owner_fills_it_in(crew, visitors):
    id = asking(crew, elicit(TOOL))
    viewer = visitors.log_in(crew.boss, viewer=True)
    expect(viewer.locator(".asks")).to_contain_text("America")
    expect(viewer.locator(".asks form")).to_have_count(0)
    page = visitors.log_in(crew.boss, viewport=PHONE)

    page.get_by_role("radio", name="America").check()
    page.get_by_label("A whole number").fill("3")
    page.get_by_label("A whole number").press("Control+Enter")

    content = json.loads(crew.until(id, "SUCCEEDED")["lastMessage"])["content"]
    assert content == {"region": "us", "replicas": 3}


def test_the_review_shows_what_was_left_to_the_agent(crew, visitors, repository):
    script = (elicit(CODEX), "edit db.txt sqlite", "say Assumed: SQLite will do.")
    id = asking(crew, *script, directory=repository)
    page = visitors.log_in(crew.boss, viewport=PHONE)

    button(page, "Let it decide").click()

    crew.until(id, "SUCCEEDED")
    page.goto(f"/tasks/{id}/diff")
    for line in ("Asked: Which database?", "Assumed: SQLite will do."):
        expect(page.locator(".evidence", has_text=line)).to_be_visible()
