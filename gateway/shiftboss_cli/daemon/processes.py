"""Finds, starts and stops a home's processes."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.restarts import Order
from shiftboss_cli.daemon.supervision import records
from shiftboss_cli.daemon.supervision.watch import STAND_DOWN_SIGNAL
from shiftboss_client.endpoints import Endpoints, editing_endpoints
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity

SERVER, RUNNER, GATEWAY = "server", "runner", "gateway"
SUPERVISOR = "supervisor"
SERVICES = ("load", "desktops", "scheduler", "chat", "access")
PARTS = (*SERVICES, GATEWAY)  # The parts of the server. Each can also run in its own process.
READY = "ready"
# On this signal the runner ends its runs before it exits. On SIGTERM it leaves commands running.
END_RUNS_SIGNAL = signal.SIGUSR1

_STOP_SECONDS = 30
_START_SECONDS = 300
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Flags:
    """The command-line flags that a process was started with."""

    port: int | None = None
    http_port: int | None = None
    listen: str | None = None
    owns_runner: bool = False  # Set by a foreground `up`, which stops an idle runner when it exits.

    def arguments(self) -> list[str]:
        given = {"--port": self.port, "--http-port": self.http_port, "--listen": self.listen}
        valued = [f"{flag}={value}" for flag, value in given.items() if value is not None]
        return [*valued, *["--owns-runner"] * self.owns_runner]

    def as_bound(self, name: str, endpoints: Endpoints) -> "Flags":
        """Return the flags with each port 0 replaced by the bound port. Unset flags stay unset."""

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
    """Hold the lock that makes this the only process to run a part of the home.

    Yields the lock's descriptor, which is passed back as `kept` after a restart. The kernel
    releases the lock when the process exits.
    """
    path = home.folder("locks") / name
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600) if kept is None else kept
    with os.fdopen(descriptor, "wb", buffering=0) as lock:
        os.set_inheritable(lock.fileno(), False)
        for _ in range(10):  # Retry, since `holder` takes the lock briefly.
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_POLL_SECONDS)
        else:
            raise already_running(home, name)
        if kept is None:
            record_lock_holder(home, name, lock.fileno())
        else:
            _record_identity(home, name)
        yield lock.fileno()
        lock.truncate(0)  # Only on a clean exit: the supervisor treats a non-empty lock as a crash.


def record_lock_holder(home: Home, name: str, lock: int) -> None:
    """Record this process's pid and identity as the holder of a lock that it has acquired."""
    # Overwrite it in place. An empty lock means a clean exit, and once it has been emptied, a full
    # disk may not give its block back.
    os.ftruncate(lock, os.pwrite(lock, f"{os.getpid()}\n".encode(), 0))
    _record_identity(home, name)


def _record_identity(home: Home, name: str) -> None:
    # Use a separate file, since an older version that is still running parses the lock as a pid.
    with contextlib.suppress(OSError):  # A runner must start on a full disk too.
        _identity_path(home, name).write_text(str(ProcessIdentity.own()))


def _identity_path(home: Home, name: str) -> Path:
    return home.path / "locks" / f"{name}.identity"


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
    """Return the parts that no process runs, except those configured to run separately."""
    return [part for part in PARTS if part not in apart and not holder(home, part)]


def holder(home: Home, name: str) -> int | None:
    """Return the pid that holds a part's lock, or None. A recorded pid alone could be stale."""
    try:
        with (home.path / "locks" / name).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def holder_to_signal(home: Home, name: str) -> ProcessIdentity | None:
    """Return the process that runs a part. Raise an error if it cannot be signalled from here."""
    if (pid := holder(home, name)) is None:
        return None
    identity = None
    with contextlib.suppress(FileNotFoundError):
        identity = ProcessIdentity.parse(_identity_path(home, name).read_text(errors="replace"))
    # No identity was recorded, but the lock shows that it is alive.
    if not identity or identity.pid != pid:
        identity = ProcessIdentity.of(pid)
    if identity and not identity.is_local():
        raise FailedPrecondition(
            f"The {label(name)} of {home.path} runs in another container or PID namespace, or on"
            " another machine; run this command there."
        )
    if pid < signals.LOWEST_PID:
        raise FailedPrecondition(
            f"The {label(name)} is its container's first process; stop or restart the container."
        )
    return identity


def command_line(*arguments: str, python: str = sys.executable) -> list[str]:
    return [python, "-P", "-m", "shiftboss_cli", *arguments]


def start_if_missing(home: Home, name: str, arguments: Sequence[str] = ()) -> bool:
    """Start `shiftboss serve NAME` in the background, and return True once it serves."""
    # One start at a time, since a command and the supervisor can both find a process missing.
    folder = os.open(home.folder("locks"), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if missing := not holder(home, name):
            _spawn(home, name, arguments)
        return missing
    finally:
        os.close(folder)


def _spawn(home: Home, name: str, arguments: Sequence[str]) -> None:
    verdict, theirs = os.pipe()
    with os.fdopen(verdict) as pipe:
        try:
            command = command_line("serve", name, *arguments, "--ready-fd", str(theirs))
            process = _detach(home, name, command, pass_fds=[theirs])
        finally:
            os.close(theirs)
        if (answer := pipe.read()) != READY:
            process.wait()
            log = _log_path(home, name)
            raise ShiftbossError(answer or f"The {label(name)} failed to start; see {log}.")


def _detach(
    home: Home, name: str, command: Sequence[str], pass_fds: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    from shiftboss_cli.daemon.supervision import scopes

    with _log_path(home, name).open("ab") as log:
        return subprocess.Popen(
            [*scopes.launcher(name), *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home.path,
            env=USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)},
            pass_fds=pass_fds,
            start_new_session=True,
        )


def is_detached(home: Home, name: str) -> bool:
    """Return whether this process was started in the background, also before a restart's exec."""
    with contextlib.suppress(OSError):
        log = (home.path / "logs" / f"{name}.log").stat()
        return os.getsid(0) == os.getpid() and os.path.samestat(os.fstat(1), log)
    return False


def _log_path(home: Home, name: str) -> Path:
    return home.folder("logs") / f"{name}.log"


def start_supervisor(home: Home) -> bool:
    """Start the supervisor if it is missing and needed. Return whether it was started."""
    if holder(home, SUPERVISOR) or not is_any_supervised(home):
        return False
    command = [sys.executable, "-P", "-m", "shiftboss_cli.supervisor", "--detach"]
    return _detach(home, SUPERVISOR, command).wait() == 0


def is_any_supervised(home: Home) -> bool:
    return any(records.exists(home, name) for name in (SERVER, RUNNER, *PARTS))


@contextlib.contextmanager
def stop_on_failure(home: Home, name: str) -> Iterator[None]:
    """If the block fails, stop the process that it started, and the supervisor if that is new."""
    new = [each for each in (SUPERVISOR, name) if not holder(home, each)]
    try:
        yield
    except (ShiftbossError, OSError):
        if name in new:
            stop(home, name)
        if SUPERVISOR in new and not is_any_supervised(home):
            stop_supervisor(home)
        raise


def stop(
    home: Home, name: str, number: int = signal.SIGTERM, seconds: float = _STOP_SECONDS
) -> None:
    """Signal a part's process, and wait for it to exit. Kill it after `seconds`."""
    process = holder_to_signal(home, name)
    records.remove(home, name)  # Otherwise the supervisor would treat a kill as a crash.
    if process is None:
        return
    Order.withdraw(home, name)  # Otherwise a process that is restarting would come back.
    signals.send(process, number)
    deadline = time.monotonic() + seconds
    while process.is_running():
        if time.monotonic() > deadline:
            signals.send(process, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def stop_supervisor(home: Home) -> None:
    # Allow time for it to finish a start in progress. If killed, a service manager would restart
    # it.
    stop(home, SUPERVISOR, STAND_DOWN_SIGNAL, _START_SECONDS)


def stop_idle_runner(home: Home) -> bool:
    """Stop the runner if it has no running tasks, and return whether it had none."""
    if idle := not running_tasks(home):
        stop(home, RUNNER)
    return idle


def prune_endpoints(home: Home) -> None:
    """Remove from endpoints.json the processes that were killed before they could do so.

    Those that the supervisor is about to restart stay, so that the file keeps their ports.
    """
    supervised = holder(home, SUPERVISOR)
    # Ignore a full disk: the locks show which processes run in any case.
    with contextlib.suppress(OSError), editing_endpoints(home) as endpoints:
        endpoints.pids = {
            name: pid
            for name, pid in endpoints.pids.items()
            if holder(home, name) == pid or (supervised and records.exists(home, name))
        }


def running_tasks(home: Home) -> list[str]:
    """Return the ids of the tasks that run on this machine, whether or not anything is up."""
    from shiftboss_runner.output.spool import live_tasks

    return live_tasks(home)
