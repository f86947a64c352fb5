"""The system's Chromium, restricted to loopback. An error on a page's console fails the test.

Playwright holds the thread's event loop, so a file that uses it can have no async tests.
"""

import contextlib
import shutil
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.checks import PATIENCE_SECONDS, require

LAPTOP = {"width": 1360, "height": 900}
PHONE = {"width": 375, "height": 740}
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND,"
    " EXCLUDE localhost, EXCLUDE 127.0.0.1",
)


def chromium_path():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextlib.contextmanager
def chromium():
    require(chromium_path(), "the program chromium")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path(), args=_FLAGS)


class Visitors:
    """Opens pages, each in a browser profile of its own."""

    def __init__(self, browser):
        self._browser = browser
        self._contexts = []
        self._complaints = []
        self._tolerated = []

    def log_in(self, boss, path="/", *, viewer=False, **options):
        """Return a page that is logged in through a one-time link. The options are Playwright's."""
        with boss.http() as http:
            role = "ROLE_VIEWER" if viewer else "ROLE_OWNER"
            code = http.post("/v1/loginCodes", json={"role": role}).json()["code"]
        page = self.stranger(boss, **options)
        follow_login_link(page, f"/login?{urlencode({'code': code, 'next': path})}")
        return page

    def stranger(self, boss, **options):
        """Return a blank page that is not logged in."""
        address = boss.endpoints["http"]
        context = self._browser.new_context(**{"base_url": address, "viewport": LAPTOP, **options})
        self._contexts.append(context)
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        complain = self._complaints.append
        # Chromium reports a breach of the content security policy as an error on the console.
        context.on("console", lambda said: said.type == "error" and complain(said.text))
        context.on("weberror", lambda thrown: complain(f"Uncaught: {thrown.error.stack}"))
        own = (f"{address}/", "data:", "blob:")
        context.on("request", lambda sent: sent.url.startswith(own) or complain(f"To {sent.url}"))
        context.on("dialog", lambda asked: _answer(asked, complain))
        return context.new_page()

    def tolerate(self, *pieces):
        """Allow console errors that contain one of these, such as "status of 400"."""
        self._tolerated += pieces

    def close(self):
        complaints = [c for c in self._complaints if not any(p in c for p in self._tolerated)]
        for context in self._contexts:
            context.close()
        assert complaints == []


def _answer(dialog, complain):
    """Accept confirmation dialogs. Any other dialog comes from a script that must not run."""
    if dialog.type != "confirm":
        complain(f"{dialog.type}: {dialog.message}")
    dialog.accept()


def follow_login_link(page, link):
    """Return once the page that the link leads to has run its scripts."""
    page.goto(link, wait_until="commit")
    page.wait_for_url(lambda url: urlsplit(url).path != "/login")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
