"""The system's Firefox, driven through geckodriver over W3C WebDriver, with only loopback.

Playwright sends commands that a stock Firefox ESR lacks.
"""

import contextlib
import os
import signal
import subprocess

import httpx2

from shiftboss_common.processes import signals
from tests.support.checks import PATIENCE_SECONDS, require_program, wait_until
from tests.support.network import loopback_only
from tests.support.real_agents import require_tool

_PORT = 4444  # Always free, since the network is new.
# geckodriver's profile turns off updates, telemetry and the like. These are the rest.
_OFFLINE = {
    "network.proxy.type": 0,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.provider.mozilla.updateURL": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# The page is loading or being updated, so the same command may yet work.
_NOT_YET = ("no such element", "stale element reference", "element click intercepted")


class Firefox:
    """Each method waits for its element, which is given as an XPath."""

    def __init__(self, session):
        self._session = session

    def open(self, url):
        self._session.post("url", json={"url": url}).raise_for_status()

    def see(self, path):
        self._on(path, "GET", "text")

    def click(self, path):
        self._on(path, "POST", "click", {})

    def type(self, path, text):
        self._on(path, "POST", "clear", {})
        self._on(path, "POST", "value", {"text": text})

    def _on(self, path, method, command, body=None):
        def attempt():
            answer = self._session.post("element", json={"using": "xpath", "value": path})
            if answer.is_success:
                (element,) = answer.json()["value"].values()
                answer = self._session.request(method, f"element/{element}/{command}", json=body)
            assert answer.is_success or answer.json()["value"]["error"] in _NOT_YET, answer.text
            return answer.is_success

        wait_until(attempt)


@contextlib.contextmanager
def firefox(home):
    """Whatever the test starts inside this block shares Firefox's network."""
    program, driver = require_program("firefox-esr"), require_tool("geckodriver")
    options = {"binary": program, "args": ["-headless"], "prefs": _OFFLINE}
    # Without this variable, a release of Firefox ignores "services.settings.server".
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    command = [driver, "--port", str(_PORT), "--profile-root", home]
    with contextlib.ExitStack() as stack:
        stack.enter_context(loopback_only())
        running = stack.enter_context(subprocess.Popen(command, env=variables, process_group=0))
        stack.callback(signals.send_to_group, running.pid, signal.SIGKILL)
        http = stack.enter_context(httpx2.Client(timeout=PATIENCE_SECONDS, trust_env=False))
        http.base_url = f"http://127.0.0.1:{_PORT}"
        wait_until(lambda: _listens(http))
        # WebDriver would wait in vain for the load of a page that the loader has rewritten.
        wanted = {"moz:firefoxOptions": options, "pageLoadStrategy": "none"}
        answer = http.post("session", json={"capabilities": {"alwaysMatch": wanted}})
        assert answer.is_success, answer.text
        http.base_url = http.base_url.join(f"/session/{answer.json()['value']['sessionId']}")
        yield Firefox(http)


def _listens(http):
    with contextlib.suppress(httpx2.ConnectError):
        return http.get("status")
