"""What the supervisor's loop has a short-lived process do.

restart NAME CRASHES NOTIFIED   Start a process that crashed. Prints the next call's NOTIFIED.
stop                            Stop the server and an idle runner.
"""

import contextlib
import json
import sys
import time

from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.supervision import records
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home

CRASHES_TO_NOTIFY = 3


def restart(home: Home, name: str, crashes: int, notified: list[str]) -> list[str]:
    """Restart a crashed process. Return `notified` plus the targets newly told of its crashes."""
    if (arguments := records.arguments_of(home, name)) is None:
        return notified
    try:
        processes.start_if_missing(home, name, arguments)
        outcome = "It was restarted."
    except (ShiftbossError, OSError) as error:
        outcome = f"It could not be restarted, and will be tried again. {error}"
    log(f"The {processes.label(name)} is down (failure {crashes} in a row). {outcome}")
    return notify(home, name, crashes, outcome, notified)


def notify(home: Home, name: str, crashes: int, outcome: str, notified: list[str]) -> list[str]:
    if crashes < CRASHES_TO_NOTIFY:
        return notified
    from shiftboss_cli.daemon.supervision.crash_reports import report_crashes

    detail = f"The {processes.label(name)} has failed {crashes} times in a row. {outcome}"
    told, failures = report_crashes(home, name, detail, notified)
    for failure in failures:
        log(f"Could not send a notification: {failure}")
    return [*notified, *told]


def stop(home: Home) -> None:
    processes.stop(home, processes.SERVER)
    processes.stop_idle_runner(home)


def log(line: str) -> None:
    with contextlib.suppress(OSError):  # The disk is full.
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        print(now, line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["restart", name, crashes, notified]:
            told = restart(Home.locate(), name, int(crashes), json.loads(notified or "[]"))
            print(json.dumps(told))
        case ["stop"]:
            stop(Home.locate())
