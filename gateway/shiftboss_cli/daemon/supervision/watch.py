"""The supervisor's main loop: it detects crashes, and decides when to restart.

This process is always running, so it is imported outside its package and uses only built-in
modules: about 3 MB, against 9 MB with Shiftboss's own. `actions.py` does everything else, in
short-lived processes. An upgrade leaves this loop running, so later versions must keep the records'
format and the arguments of `actions.py`.
"""

# pathlib and contextlib would add to its memory.
# ruff: noqa: PTH108, PTH120, PTH123, PTH208, SIM105

import fcntl
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` only adds enums to this, and they take 0.8 MB.

RECORD_SUFFIX = ".supervised"
# On this signal only the supervisor exits. The others also stop the server and an idle runner.
STAND_DOWN_SIGNAL = signal.SIGUSR2
SIGNALS = (signal.SIGTERM, signal.SIGINT, STAND_DOWN_SIGNAL)
STABLE_SECONDS = 600
LONGEST_DELAY_SECONDS = 60
_POLL_SECONDS = 1


class Crashes:
    """One process's crashes and failed starts, since it last stayed up for STABLE_SECONDS."""

    def __init__(self) -> None:
        self.count = 0
        self.notified = ""  # The targets already notified, as `actions.py` printed them.
        self._restarted_at = 0.0
        self._due_at: float | None = None

    def is_restart_due(self, now: float) -> bool:
        """Call when the process is down. Return whether its delay (0, 1, 2, 4... s) is over."""
        if self._due_at is None:
            if now - self._restarted_at >= STABLE_SECONDS:
                self.count, self.notified = 0, ""
            self.count += 1
            self._due_at = now + min(2**self.count // 4, LONGEST_DELAY_SECONDS)
        return now >= self._due_at

    def note_restart(self, now: float) -> None:
        self._restarted_at, self._due_at = now, None

    def note_running(self, now: float) -> None:
        if self._due_at is not None:  # A command started it during the delay.
            self.note_restart(now)


def catch_signals() -> int:
    """Return a descriptor from which each of SIGNALS can be read as one byte."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    return signals


def watch(locks: str, signals: int) -> None:
    """Supervise until a signal arrives, or every supervised process was stopped on purpose."""
    crashes: dict[str, Crashes] = {}
    while (names := _supervised(locks)) or not _may_exit(locks):
        for name in names:
            history = crashes.setdefault(name, Crashes())
            if not (python := _python_if_crashed(f"{locks}/{name}")):
                history.note_running(time.monotonic())
            elif history.is_restart_due(time.monotonic()):
                printed = _act(python, "restart", name, str(history.count), history.notified)
                history.notified = printed or history.notified
                history.note_restart(time.monotonic())
        if select.select([signals], [], [], _POLL_SECONDS)[0]:
            if STAND_DOWN_SIGNAL not in os.read(signals, 64):
                _act(sys.executable, "stop")
            return


def _supervised(locks: str) -> list[str]:
    try:
        records = [name for name in os.listdir(locks) if name.endswith(RECORD_SUFFIX)]
    except FileNotFoundError:
        return []
    # Start separate parts before the server, which would otherwise run them itself. Start the
    # runner last, since it needs the server.
    names = (record.removesuffix(RECORD_SUFFIX) for record in records)
    return sorted(names, key=lambda name: (name == "runner", name == "server"))


def _may_exit(locks: str) -> bool:
    """Return whether nothing is left to supervise. If so, keep the start lock until exit.

    The lock blocks `processes.start_if_missing`, whose new process would otherwise rely on a
    supervisor that is about to exit.
    """
    try:
        folder = os.open(locks, os.O_RDONLY)
    except FileNotFoundError:
        return True
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not _supervised(locks):
            return True
    except BlockingIOError:
        pass
    os.close(folder)
    return False


def _python_if_crashed(lock_path: str) -> str:
    """Return the interpreter of a crashed process, or "". Delete the record after a clean exit."""
    try:
        with open(lock_path, "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_size:  # A process empties its lock on a clean exit.
                with open(lock_path + RECORD_SUFFIX, "rb") as record:
                    return os.fsdecode(record.read().partition(b"\0")[0])
            os.unlink(lock_path + RECORD_SUFFIX)
    except OSError:  # The lock is held, or `down` has just removed the record.
        pass
    return ""


def _act(python: str, *arguments: str) -> str:
    """Run `actions.py`, and return what it printed."""
    command = [python, "-P", "-m", "shiftboss_cli.daemon.supervision.actions", *arguments]
    ours, theirs = os.pipe()
    with open(ours, "rb") as output:
        try:
            to_pipe = (os.POSIX_SPAWN_DUP2, theirs, 1)
            pid = os.posix_spawn(python, command, os.environ, file_actions=[to_pipe])
        except OSError as error:
            _log(f"{python} cannot be run ({error.strerror}); install Shiftboss again.")
            return ""
        finally:
            os.close(theirs)
        printed = output.read()
    os.waitpid(pid, 0)
    return os.fsdecode(printed).strip()


def _log(line: str) -> None:
    try:
        os.write(2, os.fsencode(f"{line}\n"))
    except OSError:  # The disk is full.
        pass


def command_line(locks: str, lock: int) -> list[str]:
    # Import the module: a script is compiled at each start, and the compiler's memory stays in use.
    start = "import sys; sys.path.append(sys.argv[1]); import watch; watch.main(*sys.argv[2:])"
    return [sys.executable, "-I", "-S", "-c", start, os.path.dirname(__file__), locks, str(lock)]


def main(locks: str, descriptor: str) -> None:
    lock = int(descriptor)
    os.set_inheritable(lock, False)
    watch(locks, catch_signals())
    os.ftruncate(lock, 0)
    os.close(lock)
