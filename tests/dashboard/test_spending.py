"""Usage windows and a task's cost limit, in the browser."""

import json
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import button

pytestmark = pytest.mark.slow


def test_a_task_stops_at_its_cost_limit_and_its_accounts_window_shows(crew, visitors):
    limit = {"rateLimitType": "five_hour", "utilization": 0.42, "resetsAt": time.time() + 3600}
    update = {"sessionUpdate": "usage_update", "used": 1, "size": 9}
    update["_meta"] = {"_claude/rateLimit": limit}
    page = visitors.log_in(crew.boss)
    page.get_by_label("Prompt").fill(f"update {json.dumps(update)}\ncost 2\nwait never")
    page.get_by_label("Directory").fill(str(crew.boss.work))
    page.get_by_label("Cost limit").fill("1.5")

    button(page, "Queue task").click()

    expect(page.locator("#account-scripted")).to_contain_text("5-hour: 42% used")
    expect(page.locator("main")).to_contain_text("It has cost $2.00, and --max-cost is $1.50")
