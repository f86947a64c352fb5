"""Every page passes axe's checks, in light, in dark and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import calls, talk
from tests.support.browser import LAPTOP, PHONE
from tests.support.real_agents import require_tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(480)]
VIOLATIONS = """async () => (await axe.run()).violations.flatMap(({ id, nodes }) =>
    nodes.map(({ target, failureSummary }) => `${id} at ${target}: ${failureSummary}`))"""


def violations(page, path, *keys):
    page.goto(path)
    expect(page.locator("main")).to_be_attached()
    page.wait_for_load_state()
    page.evaluate(require_tool("axe").read_text())
    for key in keys:
        page.keyboard.press(key)
    found = set()
    for scheme, screen in (("light", LAPTOP), ("dark", LAPTOP), ("light", PHONE)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(screen)
        expect(page.locator("[data-settling]")).to_have_count(0)
        found |= {f"{path}, {scheme}: {text}" for text in page.evaluate(VIOLATIONS)}
    return sorted(found)


def test_no_page_has_a_violation(crew, visitors, repository):
    script = ("think Hm", "todos +Read|>Mend|Test", "run echo hi", "edit notes.txt mine")
    done = crew.queue(*script, "say ```python\\nx = 'a' # b\\n```", directory=repository)
    asks = crew.queue("ask make test", priority="PRIORITY_URGENT")
    failed = crew.queue("false", agent="shell")
    running = crew.queue("wait never")
    held = crew.queue("say", column="COLUMN_LATER", priority="PRIORITY_URGENT")
    states = {done: "SUCCEEDED", asks: "NEEDS_INPUT", failed: "FAILED", running: "RUNNING"}
    attempt = crew.queue("edit notes.txt x", directory=repository, agent="", each=["scripted"] * 2)
    states |= {attempt: "SUCCEEDED", str(int(attempt) + 1): "SUCCEEDED"}
    for id, state in states.items():
        crew.until(id, state)
    crew.call("POST", f"/v1/tasks/{done}/comments", text="Why?", path="notes.txt", line=1)
    stored = crew.conversation([*talk(3), *calls(3)])
    visitors.tolerate("status of 404", "status of 401")
    page = visitors.log_in(crew.boss)
    paths = (
        *("/schedules", "/sources", "/templates"),
        *("/", "/tasks", "/board", f"/board/{held}", "/desktops", "/settings", "/nowhere"),
        *("/review", f"/tasks/{attempt}/compare", f"/tasks/{done}/turns?turn=1"),
        *(f"/tasks/{id}" for id in (done, asks, failed, held)),
        *(f"/tasks/{done}/diff", f"/conversations/{stored}", "/search", "/search?query=line"),
        *("/passkeys/new", "/workspaces/default/rules/confirm?text=Ask"),
    )

    found = [text for path in paths for text in violations(page, path)]
    for keys in ("ujjc", "m", "b", "?"):
        found += violations(page, f"/tasks/{done}/diff", *keys)
    found += violations(visitors.stranger(crew.boss), "/login")

    assert not found, "\n".join(found)
