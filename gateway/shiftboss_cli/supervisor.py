"""What a service manager runs: it brings a home up, and again after a crash.

A manager ends its service's main process at every restart. Were that the runner, each restart would
break off the agents' turns; were it the server, nothing would bring back a runner that crashed.
This one stays small, so it imports no gRPC and leaves the starting to `shiftboss up -d`.
"""

import os
import select
import signal
import subprocess
import sys

import psutil  # noqa: F401 - Stopping needs it, and by then an upgrade may have replaced its files.

from shiftboss_cli import USER_ENVIRONMENT, processes
from shiftboss_cli.processes import PARTS, RUNNER, SERVER, STAND_DOWN_SIGNAL, SUPERVISOR, holder
from shiftboss_cli.restarts import Progress, Stage
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home

_LOOK_SECONDS = 1
_LAST_RETRY_SECONDS = 60
_NAMES = (RUNNER, SERVER, *PARTS)


def supervise(home: Home, signals: int) -> None:
    """Return once all has been stopped on purpose, so that the manager starts nothing again."""
    owed, delay, told = True, _LOOK_SECONDS, Progress()
    while True:
        owed |= any(processes.crashed(home, name) for name in (RUNNER, SERVER))
        if owed and not _is_up(home) and (cause := _bring_up()) and not _is_up(home):
            progress, delay = Progress(Stage.FAILED, cause=cause), 2 * delay
        elif owed or any(holder(home, name) for name in _NAMES):
            progress, owed, delay = Progress(Stage.DONE), False, _LOOK_SECONDS
        elif not any(processes.crashed(home, name) for name in (RUNNER, SERVER)):
            return
        if progress != told:
            (told := progress).tell(home, SUPERVISOR)
            print(progress.cause or "Shiftboss is up.", file=sys.stderr, flush=True)
        delay = min(delay, _LAST_RETRY_SECONDS)
        if select.select([signals], [], [], delay)[0]:
            if STAND_DOWN_SIGNAL not in os.read(signals, 64):
                processes.stop(home, SERVER)
                processes.stop_idle_runner(home)
            return


def _is_up(home: Home) -> bool:
    served = home.membership.exists() or holder(home, SERVER) or holder(home, "scheduler")
    return bool(served and holder(home, RUNNER))


def _bring_up() -> str:
    """Return why that failed, if it did."""
    try:
        up = subprocess.run(
            processes.command_line("up", "-d"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=USER_ENVIRONMENT,
            check=False,
        )
    except OSError as error:
        return f"{sys.executable} cannot be run ({error.strerror}); install Shiftboss again."
    said = up.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
    return (said or "`shiftboss up -d` was killed.") if up.returncode else ""


def main() -> None:
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT, STAND_DOWN_SIGNAL):
        signal.signal(number, lambda *_: None)
    home = Home.locate()
    try:
        home.create()
        with processes.claim(home, SUPERVISOR):
            supervise(home, signals)
    except (ShiftbossError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
