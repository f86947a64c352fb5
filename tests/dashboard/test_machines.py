"""A fleet of two machines, in a browser."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew
from tests.support import fleet
from tests.support.browser import button
from tests.support.instance import Instance

pytestmark = pytest.mark.slow


def test_a_task_is_pinned_and_moved_and_a_machine_is_drained(boss, visitors, repository, tmp_path):
    crew = Crew(boss)
    fleet.listen(boss)
    with contextlib.closing(Instance(tmp_path / "mini")) as mini:
        fleet.join(boss, Crew(mini).boss, "mini")
        page = visitors.log_in(boss, "/")
        page.get_by_label("Prompt").fill("edit draft.txt kept\nsay begun\nwait never")
        page.get_by_label("Directory", exact=True).fill(str(repository))
        page.get_by_label("Runs on").select_option("mini")
        button(page, "Queue task").click()
        expect(page.locator("#running")).to_contain_text("on mini")

        card = page.locator("#machine-mini")
        button(card, "Drain").click()
        expect(card).to_contain_text("Drained")

        page.locator("#running a.name").click()
        expect(page.locator("#timeline")).to_contain_text("begun")
        page.locator("#move-menu summary").click()
        button(page, "To laptop").click()

        expect(page.locator("#timeline")).to_contain_text("Moved from mini to laptop.")
        assert crew.task("1")["machine"] == "laptop" and "+kept" in boss("diff", 1).stdout
