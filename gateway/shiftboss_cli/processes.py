"""The processes of a home: which of them run, and starting and stopping them."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.endpoints import Endpoints, editing_endpoints
from shiftboss_cli.restarts import Order
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home

SERVER, RUNNER, GATEWAY = "server", "runner", "gateway"
SUPERVISOR = "supervisor"  # What a service manager runs.
SERVICES = ("load", "desktops", "scheduler", "chat", "access")
PARTS = (*SERVICES, GATEWAY)  # What the server holds, unless it runs apart.
READY = "ready"
# The runner ends its runs before it exits on this one. On SIGTERM it leaves commands running.
END_RUNS_SIGNAL = signal.SIGUSR1
# The supervisor stops nothing else on this one. On SIGTERM it stops the server and an idle runner.
STAND_DOWN_SIGNAL = signal.SIGUSR2

_STOP_SECONDS = 30
_START_SECONDS = 300
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Flags:
    """What a process was started with."""

    port: int | None = None
    http_port: int | None = None
    listen: str | None = None
    owns_runner: bool = False  # As a foreground `up` does, which stops an idle one with itself.

    def arguments(self) -> list[str]:
        given = {"--port": self.port, "--http-port": self.http_port, "--listen": self.listen}
        valued = [f"{flag}={value}" for flag, value in given.items() if value is not None]
        return [*valued, *["--owns-runner"] * self.owns_runner]

    def as_bound(self, name: str, endpoints: Endpoints) -> "Flags":
        """Put the ports that were picked in place of 0. Those with no flag follow config.toml."""

        def bound(given: int | None, address: str) -> int | None:
            return int(address.rpartition(":")[2]) if given == 0 and address else given

        shared = endpoints.grpc if name == SERVER else ""
        grpc = endpoints.http if name == GATEWAY else endpoints.services.get(name, shared)
        return replace(
            self,
            port=bound(self.port, grpc),
            http_port=bound(self.http_port, endpoints.http),
            listen=self.listen and (endpoints.listen or self.listen),
        )


@contextlib.contextmanager
def claim(home: Home, name: str, kept: int | None = None) -> Iterator[int]:
    """Be the one process that runs a part of this home. The lock ends with the process.

    It yields the lock's descriptor, which is given as `kept` after a restart.
    """
    with open(home.folder("locks") / name if kept is None else kept, "ab", buffering=0) as lock:  # noqa: PTH123
        os.set_inheritable(lock.fileno(), False)
        for _ in range(10):  # `holder` takes it for an instant.
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_POLL_SECONDS)
        else:
            raise already_running(home, name)
        if kept is None:
            lock.truncate(0)
            lock.write(f"{os.getpid()}\n".encode())
        yield lock.fileno()
        lock.truncate(0)  # Not after a failure, so that `crashed` can tell.


def already_running(home: Home, name: str) -> FailedPrecondition:
    pid = holder(home, name)
    if name in PARTS and pid == holder(home, SERVER):
        return FailedPrecondition(
            f"The {label(name)} is already running inside the server (pid {pid}); to run it"
            " apart, use `shiftboss down`, and start it before `shiftboss up`."
        )
    return FailedPrecondition(
        f"The {label(name)} of {home.path} is already running (pid {pid}); use it, stop it with"
        " `shiftboss down`, or set SHIFTBOSS_HOME to another folder."
    )


def label(name: str) -> str:
    return f"{name} service" if name in SERVICES else name


def unclaimed(home: Home, apart: Collection[str]) -> list[str]:
    """Return the parts that no process runs, less those that are set to run apart."""
    return [part for part in PARTS if part not in apart and not holder(home, part)]


def holder(home: Home, name: str) -> int | None:
    """Return the process that runs a part, going by its lock: a recorded pid can be stale."""
    try:
        with (home.path / "locks" / name).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def crashed(home: Home, name: str) -> bool:
    """Return whether a part's last process was killed or failed, rather than stopped."""
    with contextlib.suppress(FileNotFoundError):
        return not holder(home, name) and bool((home.path / "locks" / name).stat().st_size)
    return False


def command_line(*arguments: str, python: str = sys.executable) -> list[str]:
    return [python, "-P", "-m", "shiftboss_cli", *arguments]


def spawn(home: Home, name: str, arguments: Sequence[str] = ()) -> None:
    """Start `shiftboss serve NAME` in the background, and return once it serves."""
    log_path = home.folder("logs") / f"{name}.log"
    verdict, theirs = os.pipe()
    command = command_line("serve", name, *arguments)
    with log_path.open("ab") as log, os.fdopen(verdict) as pipe:
        try:
            process = subprocess.Popen(
                [*command, "--ready-fd", str(theirs)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home.path,
                env=USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)},
                pass_fds=[theirs],
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        if (answer := pipe.read()) != READY:
            process.wait()
            raise ShiftbossError(answer or f"The {label(name)} failed to start; see {log_path}.")


def start_if_missing(home: Home, name: str) -> None:
    try:
        if not holder(home, name):
            spawn(home, name)
    except ShiftbossError:
        if not holder(home, name):  # Else another command has just started it.
            raise


def stop(
    home: Home, name: str, number: int = signal.SIGTERM, seconds: float = _STOP_SECONDS
) -> None:
    """Signal a part's process, and wait until it has gone. One that will not go is killed."""
    if (pid := holder(home, name)) is None:
        return
    import psutil

    Order.withdraw(home, name)  # Or one that is closing for a restart would come back.
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.send_signal(number)
        deadline = time.monotonic() + seconds
        # Its parent may be slow to reap it, and `wait` would count that time as alive.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(_POLL_SECONDS)


def stop_supervisor(home: Home) -> None:
    # It first sees through a start that it has begun. Killed, it would be started again.
    stop(home, SUPERVISOR, STAND_DOWN_SIGNAL, _START_SECONDS)


def stop_idle_runner(home: Home) -> bool:
    """Return whether it was idle."""
    if idle := not running_tasks(home):
        stop(home, RUNNER)
    return idle


def forget_the_dead(home: Home) -> None:
    """Take out of endpoints.json the processes that were killed before they could."""
    # This fails on a full disk, and the locks tell who runs in any case.
    with contextlib.suppress(OSError), editing_endpoints(home) as endpoints:
        endpoints.pids = {
            name: pid for name, pid in endpoints.pids.items() if holder(home, name) == pid
        }


def running_tasks(home: Home) -> list[str]:
    """Return the ids of the tasks that run on this machine, whether or not anything is up."""
    from shiftboss_runner.spool import live_tasks

    return live_tasks(home)
