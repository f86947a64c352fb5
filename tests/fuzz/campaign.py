"""One run of generated requests against a Shiftboss of its own. test_api.py starts it.

Usage: python -m tests.fuzz.campaign over_grpc|over_http FOLDER

It prints each operation's answers, and the faults that it found, as JSON.
"""

import importlib
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from tests.fuzz.known import Known
from tests.fuzz.target import Target

_PAGES = ["/", "/tasks", "/board", "/desktops", "/settings", "/search?query=needle"]
_PAGES += ["/review", "/schedules", "/sources"]
_LISTS = "cards reviews accounts dailyUsage agentSettings desktopSettings machines tokens schedules"
_COMMANDS = ["ps", "board", "usage", "machines", "project list", "workspace list", "desktop ls"]


class Tally:
    def __init__(self):
        self.answers = defaultdict(Counter)
        self.faults = {}  # One request for each.

    def count(self, operation, status):
        self.answers[operation][status] += 1

    def fault(self, operation, what, request):
        self.faults.setdefault(f"{operation}: {what[:600]}", request[:1500])


def read_back(target, tally):
    """Check that the accepted input breaks none of the pages, lists and commands that show it."""
    paths, page = [*_PAGES, *(f"/v1/{name}" for name in _LISTS.split())], {}
    while page.get("nextPageToken") != "":
        page = target.get("/v1/tasks", showArchived=True, pageToken=page.get("nextPageToken", ""))
        paths += [f"/{kind}/{task['id']}" for task in page["tasks"] for kind in ("tasks", "board")]
    for path in paths:
        if (answer := target.http.get(path)).is_server_error:
            tally.fault("Reading back", answer.text, path)
    for command in _COMMANDS:
        target.boss(*command.split())


def main(way, folder):
    target, tally = Target(Path(folder)), Tally()
    try:
        with target.serving():
            importlib.import_module(f"tests.fuzz.{way}").send_all(target, Known(target), tally)
            read_back(target, tally)
    finally:
        logs = "".join(path.read_text() for path in target.boss.home.glob("logs/*"))  # Rotated too.
        if "Traceback" in logs:
            tally.fault("The logs", "a traceback", logs[logs.index("Traceback") :])
        print(json.dumps(vars(tally), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
