"""Allowing, in a browser, what a task's sandbox has blocked."""

import shutil
import socket

import pytest
from playwright.sync_api import expect

from shiftboss_runner.sandbox import bubblewrap
from tests.support.browser import button
from tests.support.checks import require, require_program


@pytest.mark.slow
def test_a_blocked_path_is_allowed_from_the_task_and_removed_in_the_settings(
    crew, visitors, tmp_path
):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    data = tmp_path / "<b>data"
    data.write_text("dummy\n")
    id = crew.queue(f"cat '{data}'", agent="shell", sandbox="SANDBOX_MODE_ON")
    project = f"/v1/projects/{crew.task(id)['project']}"
    page = visitors.log_in(crew.boss, f"/tasks/{id}")
    page.on("dialog", lambda dialog: dialog.accept())

    button(page, f"Allow a read of {data}").click()
    expect(page.locator("#blocked")).to_contain_text("Allowed since")
    assert crew.call("GET", project)["allowedReadPaths"] == [str(data)]

    page.goto("/settings")
    hosts = page.get_by_label("Hosts in work")
    hosts.fill("Example.com\nlocalhost:5432")
    button(hosts.locator(".."), "Add").click()
    expect(button(page, "Remove example.com")).to_be_visible()
    button(page, f"Remove {data}").click()
    expect(page.locator("#allowances .entry code")).to_have_text(["example.com", "localhost:5432"])


@pytest.mark.slow
def test_a_host_that_an_agent_asks_for_is_allowed_always(crew, visitors, repository):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    require_program("curl")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"localhost:{closed.getsockname()[1]}"
        fetch = f'{shutil.which("curl")} --noproxy "" -x "$http_proxy" http://{host}/'
        id = crew.queue(f"run {fetch}", directory=repository, sandbox="SANDBOX_MODE_ON")
        page = visitors.log_in(crew.boss, f"/tasks/{id}")

        expect(page.locator(".asks")).to_contain_text("Asks to connect to")
        expect(page.locator(".asks pre")).to_have_text(host)
        button(page, "Always allow").click()
        expect(page.locator(".asks")).to_have_count(0)

    assert crew.call("GET", f"/v1/projects/{crew.task(id)['project']}")["allowedHosts"] == [host]
