"""The supervisor, which restarts a home's background processes after a crash.

A service manager runs it with no arguments, and it then starts the home first. Otherwise the first
background process starts it, with `--detach`. Installed services name this module, so it cannot
move.

A service manager ends its main process whenever it restarts the service. With the runner as the
main process, each restart would interrupt the agents' turns. With the server, nothing would restart
a crashed runner. So the supervisor is the main process.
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
            processes.stop_supervisor(home)  # Replace any supervisor that `up -d` started.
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
    """Delete the records of processes that died unsupervised, as in a reboot.

    The command that is running now decides whether to start them.
    """
    for name in (SERVER, RUNNER, *PARTS):
        if not holder(home, name):
            records.remove(home, name)


def _leave_parent(home: Home, lock: int) -> None:
    """Continue in a forked child. The parent exits once the lock holds the child's pid."""
    done, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os.read(done, 1)
        os._exit(0)
    processes.record_lock_holder(home, SUPERVISOR, lock)
    os.close(tell)


def _start_as_service(home: Home, signals: int) -> bool:
    """Retry until the home is up. Return False if a signal came first."""
    failures, notified = 0, list[str]()
    while not _is_up(home) and (cause := _bring_up()) and not _is_up(home):
        failures += 1
        Progress(Stage.FAILED, cause=cause).write(home, SUPERVISOR)
        actions.log(cause)
        name = RUNNER if home.membership.exists() else SERVER
        notified = actions.notify(home, name, failures, cause, notified)
        if select.select([signals], [], [], min(2**failures, watch.LONGEST_DELAY_SECONDS))[0]:
            _handle_signal(home, signals)
            return False
    for name in (SERVER, RUNNER):  # Also supervise processes that were started by hand.
        if holder(home, name) and not records.exists(home, name):
            records.write(home, name)
    Progress(Stage.DONE).write(home, SUPERVISOR)
    actions.log("Shiftboss is up.")
    return True


def _is_up(home: Home) -> bool:
    served = home.membership.exists() or holder(home, SERVER) or holder(home, "scheduler")
    return bool(served and holder(home, RUNNER))


def _bring_up() -> str:
    """Run `shiftboss up -d`. Return why it failed, or "" on success."""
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
    last_line = (
        up.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
    )
    return (last_line or "`shiftboss up -d` was killed.") if up.returncode else ""


def _handle_signal(home: Home, signals: int) -> None:
    if watch.STAND_DOWN_SIGNAL not in os.read(signals, 64):
        actions.stop(home)


def _become_watcher(home: Home, lock: int, signals: int) -> None:
    """Exec the main loop, keeping the pid and the lock. Return only if a signal came first."""
    # Blocked until the loop has its handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, watch.SIGNALS)
    if select.select([signals], [], [], 0)[0]:
        _handle_signal(home, signals)
        return
    os.set_inheritable(lock, True)
    command = watch.command_line(str(home.path / "locks"), lock)
    os.execve(sys.executable, command, USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)})


if __name__ == "__main__":
    main()
