"""Pages say what is wrong, and recover by themselves."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew, talk
from tests.support.browser import button
from tests.support.instance import free_ports

pytestmark = pytest.mark.slow


def test_a_page_outlives_its_server(boss, visitors):
    visitors.tolerate("net::ERR_", "status of 503")
    port, http_port = free_ports(2)
    crew = Crew(boss, f"[server]\nport = {port}\nhttp_port = {http_port}")
    boss("up", "-d")
    id = crew.queue("say before", "wait go", "say meanwhile")
    page = visitors.log_in(boss, f"/tasks/{id}")
    expect(page.locator(".assistant")).to_have_text("before")

    boss.kill("server")
    expect(page.locator("#outage")).to_have_text("Connection lost. Reconnecting…")
    page.get_by_label("Message").fill("say after")
    button(page, "Send").click()
    expect(page.locator(".composer .problem")).to_contain_text("cannot be reached")
    (boss.work / "go").touch()
    boss("up", "-d")

    expect(page.locator("#outage")).to_be_empty()
    expect(page.locator("#task-head .state")).to_have_text("Succeeded")
    button(page, "Send").click()
    expect(page.locator(".assistant").last).to_have_text("after")
    assert page.locator("#timeline .assistant").all_inner_texts()[0].startswith("before")
    expect(page.locator(".assistant", has_text="meanwhile")).to_have_count(1)


def test_a_service_that_is_down_is_named_and_the_rest_works(boss, visitors):
    visitors.tolerate("status of 503")
    crew = Crew(boss, "[server]\nport = 0\nhttp_port = 0")
    boss.serve("chat", "load")
    id = crew.up().queue("true", agent="shell")
    task = crew.until(id, "SUCCEEDED")
    crew.write(task["conversationId"], talk(3000))
    boss.kill("chat")
    boss.kill("load")

    overview, page = visitors.log_in(boss), visitors.log_in(boss, f"/tasks/{id}")

    expect(overview.locator("#outage")).to_contain_text("The load service")
    expect(overview.locator(f"#row-{id}")).to_be_visible()
    expect(page.locator("#outage")).to_contain_text("The chat service")
    expect(page.locator("#task-head .state")).to_have_text("Succeeded")
    with boss.http() as http:
        assert "The chat service" in http.get("/search").text

    boss.serve("chat", "load")

    expect(overview.locator(".machine")).to_contain_text("laptop")
    expect(page.get_by_text("line 2999")).to_be_in_viewport()
    assert page.locator(".item").count() < 1000
    for recovered in (overview, page):
        expect(recovered.locator("#outage")).to_be_empty()
