"""The supervisor, which restarts a home's background processes after a crash.

A service manager runs it with no arguments, and then it first brings the home up. Otherwise the
first background process starts it, with `--detach`. Installed services name this module, so it
cannot move.

A manager ends its service's main process at every restart. Were that the runner, each restart would
break off the agents' turns; were it the server, nothing would bring back a runner that crashed.
"""

import os
import select
import signal
import subprocess
import sys

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon import processes
from shiftboss_cli.daemon.processes import PARTS, RUNNER, SERVER, SUPERVISOR, holder
from shiftboss_cli.daemon.restarts import Progress, Stage
from shiftboss_cli.daemon.supervision import actions, records, watch
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home


def main() -> None:
    home, detach = Home.locate(), "--detach" in sys.argv
    signals = watch.catch_signals()
    try:
        home.create()
        if not detach:
            processes.stop_supervisor(home)  # The service takes over from that of `up -d`.
        with processes.claim(home, SUPERVISOR) as lock:
            _forget_earlier_crashes(home)
            if detach:
                _leave_parent(home, lock)
            elif not _start_as_service(home, signals):
                return
            _become_watcher(home, lock, signals)
    except (ShiftbossError, OSError) as error:
        sys.exit(str(error))


def _forget_earlier_crashes(home: Home) -> None:
    """What went down with no supervisor, as in a reboot, is for the command under way to start."""
    for name in (SERVER, RUNNER, *PARTS):
        if not holder(home, name):
            records.remove(home, name)


def _leave_parent(home: Home, lock: int) -> None:
    """Go on in a child. The parent exits once the lock names that, which tells our caller."""
    done, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os.read(done, 1)
        os._exit(0)
    processes.sign_lock(home, SUPERVISOR, lock)
    os.close(tell)


def _start_as_service(home: Home, signals: int) -> bool:
    """Try until the home is up. Return False if a signal came first."""
    failures, notified = 0, list[str]()
    while not _is_up(home) and (cause := _bring_up()) and not _is_up(home):
        failures += 1
        Progress(Stage.FAILED, cause=cause).tell(home, SUPERVISOR)
        actions.log(cause)
        name = RUNNER if home.membership.exists() else SERVER
        notified = actions.notify(home, name, failures, cause, notified)
        if select.select([signals], [], [], min(2**failures, watch.LONGEST_DELAY_SECONDS))[0]:
            _obey(home, signals)
            return False
    for name in (SERVER, RUNNER):  # The service also covers those that were started by hand.
        if holder(home, name) and not records.exists(home, name):
            records.write(home, name)
    Progress(Stage.DONE).tell(home, SUPERVISOR)
    actions.log("Shiftboss is up.")
    return True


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


def _obey(home: Home, signals: int) -> None:
    if watch.STAND_DOWN_SIGNAL not in os.read(signals, 64):
        actions.stop(home)


def _become_watcher(home: Home, lock: int, signals: int) -> None:
    """Exec the main loop, keeping the pid and the lock. Return only if a signal came first."""
    signal.pthread_sigmask(signal.SIG_BLOCK, watch.SIGNALS)  # Until the loop has its handlers.
    if select.select([signals], [], [], 0)[0]:
        _obey(home, signals)
        return
    os.set_inheritable(lock, True)
    command = watch.command_line(str(home.path / "locks"), lock)
    os.execve(sys.executable, command, USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)})


if __name__ == "__main__":
    main()
