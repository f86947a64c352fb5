"""Logging in with a real browser, beside a server on another port of the same host."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2
import pytest
from playwright.sync_api import expect

from tests.chat.harness import put
from tests.support.browser import button
from tests.support.checks import PATIENCE_SECONDS

LOG_IN = "Log in to Shiftboss"


class DevServer(BaseHTTPRequestHandler):
    """Logs every request whole, as a task's development server might."""

    def do_GET(self):
        self.server.log.append((self.path, self.headers))
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.send_header("set-cookie", "theme=dark; Path=/")
        self.end_headers()
        self.wfile.write(b"<h1>Preview</h1>")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def neighbour(visitors):
    with ThreadingHTTPServer(("127.0.0.1", 0), DevServer) as server:
        server.log, server.url = [], f"http://localhost:{server.server_port}"
        visitors.tolerate(f":{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def heading(page):
    return page.get_by_role("heading", level=1)


def link(crew, role="ROLE_OWNER"):
    return f"/login?code={crew.call('POST', '/v1/loginCodes', role=role)['code']}"


def paste(page, token):
    page.get_by_label("Token").fill(token)
    button(page, "Log in").click()


def cookie_name(crew):
    return f"shiftboss-{urlsplit(crew.boss.endpoints['http']).port}"


def live_devices(crew):
    tokens = crew.call("GET", "/v1/tokens?pageSize=1000")["tokens"]
    return {token["id"] for token in tokens if token["device"] and "revokeTime" not in token}


@pytest.mark.parametrize("way_in", ["link", "pasted token"])
def test_another_port_receives_nothing_that_lets_it_in(crew, visitors, neighbour, way_in):
    visitors.tolerate("status of 401")
    page = visitors.stranger(crew.boss)
    if way_in == "link":
        page.goto(f"{link(crew)}&next=/settings")
    else:
        page.goto("/settings")
        paste(page, crew.boss.token)
    expect(heading(page)).to_have_text("Settings")
    assert page.context.cookies() == []

    with page.expect_navigation():  # As a link on the page does, so that a referrer could go along.
        page.evaluate("url => { location = url }", neighbour.url)
    for url in (neighbour.url, neighbour.url.replace("localhost", "127.0.0.1")):
        for path in ("/login", "/v1/tasks"):
            page.goto(url + path)
            assert page.evaluate("localStorage.length + sessionStorage.length") == 0

    assert {headers["cookie"] for _, headers in neighbour.log} == {None, "theme=dark"}
    logged = " ".join(f"{path} {headers}" for path, headers in neighbour.log)
    own = crew.boss.endpoints["http"]
    assert own not in logged
    with httpx2.Client(base_url=own, timeout=PATIENCE_SECONDS, trust_env=False) as http:
        for word in set(re.findall(r"[\w.-]{16,}", logged)):
            replayed = {"authorization": f"Bearer {word}", "cookie": f"{cookie_name(crew)}={word}"}
            assert http.get("/v1/tasks", headers=replayed).status_code == 401


def test_cookies_from_another_port_log_nobody_in_or_out(crew, visitors, neighbour):
    visitors.tolerate("status of 401")
    viewer, stranger = visitors.log_in(crew.boss, viewer=True), visitors.stranger(crew.boss)

    for page in (viewer, stranger):
        page.goto(neighbour.url)
        for name in ("shiftboss", cookie_name(crew), "token"):
            page.evaluate("text => document.cookie = text", f"{name}={crew.boss.token}")
        page.goto("/settings")

    expect(viewer.get_by_text("Read only")).to_be_visible()
    expect(heading(stranger)).to_have_text(LOG_IN)


def test_a_browser_loses_its_old_cookies_at_its_first_visit(crew, visitors, neighbour):
    visitors.tolerate("status of 401")
    page = visitors.stranger(crew.boss)
    old = {"value": crew.boss.token, "domain": "localhost", "path": "/", "httpOnly": True}
    names = (cookie_name(crew), "shiftboss-7421", "shiftboss")
    page.context.add_cookies([{"name": name, **old} for name in names])
    page.goto(neighbour.url)
    assert crew.boss.token in neighbour.log[0][1]["cookie"]

    page.goto("/")

    expect(heading(page)).to_have_text(LOG_IN)
    assert [cookie["name"] for cookie in page.context.cookies()] == ["theme"]


@pytest.mark.slow
def test_a_login_holds_for_reloads_tabs_and_links_until_logging_out(crew, visitors, neighbour):
    visitors.tolerate("status of 401")
    page = visitors.log_in(crew.boss, "/settings", viewport={"width": 800, "height": 300})
    devices = live_devices(crew)
    page.evaluate("scrollTo(0, 200)")
    page.reload()
    page.wait_for_function("() => scrollY === 200")

    tab = page.context.new_page()
    tab.goto(neighbour.url.replace("localhost", "127.0.0.1"))  # Another site, as a chat app is.
    tab.evaluate("url => { location = url }", f"{crew.boss.endpoints['http']}/settings#devices")
    expect(tab.locator("#devices h2")).to_be_in_viewport()
    expect(tab.get_by_text("This device")).to_have_count(1)

    button(tab, "Log out").click()

    for each in (tab, page):
        expect(heading(each)).to_have_text(LOG_IN)
    assert len(devices - live_devices(crew)) == 1
    page.wait_for_function("() => localStorage.length === 0")


@pytest.mark.slow
def test_a_new_link_replaces_the_login_and_a_spent_one_leaves_it(crew, visitors):
    visitors.tolerate("status of 401")
    page = visitors.log_in(crew.boss)
    before, once = live_devices(crew), link(crew, "ROLE_VIEWER")

    page.goto(once)
    expect(page.get_by_text("Read only")).to_be_visible()
    after = live_devices(crew)
    assert (len(before - after), len(after - before)) == (1, 1)

    page.goto(once)
    expect(page.get_by_text("Read only")).to_be_visible()
    assert live_devices(crew) == after

    page = visitors.stranger(crew.boss)
    page.goto(once)
    expect(page.get_by_role("alert")).to_contain_text("used already")
    expect(page.get_by_role("alert").locator("code")).to_have_text("shiftboss open")
    paste(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("did not issue")
    paste(page, f"https://elsewhere.example{link(crew, 'ROLE_VIEWER')}")
    expect(page.get_by_text("Read only")).to_be_visible()


@pytest.mark.slow
def test_a_failed_logout_says_so_and_can_be_tried_again(crew, visitors):
    visitors.tolerate("net::ERR_")
    page = visitors.log_in(crew.boss, "/settings")
    devices = live_devices(crew)
    page.route("**/logout", lambda route: route.abort(), times=1)

    button(page, "Log out").click()
    expect(page.locator("#toasts")).to_contain_text("cannot be reached")
    visitors.tolerate("status of 401")
    button(page, "Log out").click()

    expect(heading(page)).to_have_text(LOG_IN)
    assert len(devices - live_devices(crew)) == 1


@pytest.mark.slow
def test_a_token_cannot_be_sent_before_the_pages_script_has_come(crew, visitors):
    visitors.tolerate("status of 401")
    page, held = visitors.stranger(crew.boss), []
    page.route("**/login.js", lambda route: held.append(route))
    with page.expect_request("**/login.js"):
        page.goto("/settings", wait_until="commit")

    expect(button(page, "Log in")).to_be_disabled()
    held[0].continue_()

    paste(page, crew.boss.token)
    expect(heading(page)).to_have_text("Settings")


@pytest.mark.slow
def test_a_browser_that_stores_nothing_is_told_so(crew, visitors):
    page = visitors.stranger(crew.boss)
    page.add_init_script(
        """Object.defineProperty(window, "localStorage", {
            get() { throw new DOMException("Denied", "SecurityError"); },
        });"""
    )

    page.goto(link(crew))

    expect(page.get_by_role("alert")).to_contain_text("Allow site data")


def test_an_answer_that_is_no_page_is_shown_as_text(crew, visitors):
    id = crew.conversation([put("a", assistant="**bold**")])

    page = visitors.log_in(crew.boss, f"/conversations/{id}/items")

    expect(page.locator("body > pre")).to_contain_text("<strong>bold</strong>")
    expect(page.locator("strong")).to_have_count(0)
