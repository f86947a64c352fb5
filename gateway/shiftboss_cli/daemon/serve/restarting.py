"""A process's side of `shiftboss restart`: it checks the installed program, and then execs it.

With `exec` the process keeps its pid, lock, terminal, environment and cgroup. A shell or service
manager that watches it therefore notices nothing.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from typing import NoReturn

import structlog

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.client.endpoints import Endpoints, editing_endpoints
from shiftboss_cli.daemon.processes import Flags, command_line
from shiftboss_cli.daemon.restarts import RESTART_SIGNAL, Order, Progress, Stage
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_common.text.plain import one_line

_log = structlog.get_logger()
_TRIAL_SECONDS = 180
_CAUSE_CHARACTERS = 1000


class Restart:
    def __init__(self, process: Process, flags: Flags) -> None:
        self._process = process
        self._home, self._name = process.home, process.name
        self._flags = flags
        self._endpoints = Endpoints()
        self._told = Progress()
        self._signalled = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(RESTART_SIGNAL, self._signalled.set)

    @property
    def order(self) -> Order | None:
        return Order.read(self._home, self._name)

    def note_serving(self) -> None:
        """Mark any pending restart order as done, since this process has only just started."""
        if self.order:
            Order.withdraw(self._home, self._name)
            self._tell(Progress(Stage.DONE))

    def order_own(self) -> bool:
        """Request a restart of this process. Return whether an order is now pending."""
        with contextlib.suppress(OSError):
            if not self.order:
                Order(sys.executable).give(self._home, self._name)
                self._signalled.set()
        return bool(self.order)

    async def ordered(self) -> None:
        while not self.order:
            await self._signalled.wait()
            self._signalled.clear()

    async def at_once(self) -> None:
        """Restart as soon as an order passes the start check. For processes with no runs."""
        while not await self.passes_trial():
            await self.ordered()
        self.go_ahead()

    def note_waiting(self, tasks: list[str]) -> None:
        if tasks != self._told.tasks:
            self._tell(Progress(Stage.UNDER_WAY, tasks))

    async def passes_trial(self) -> bool:
        """Return whether an order is pending and its program can start. Refuse it if not."""
        if not (order := self.order):
            return False
        self._tell(Progress(Stage.UNDER_WAY))
        if cause := await _trial(self._command(order, "--trial"), _environment(self._home)):
            _log.error("not restarting", cause=cause)
            Order.withdraw(self._home, self._name)
            self._tell(Progress(Stage.REFUSED, cause=cause))
        return not cause and self.order is not None

    def go_ahead(self) -> None:
        _log.info("restarting", process=self._name)
        self._endpoints = Endpoints.read(self._home)
        self._process.stop(RESTART_SIGNAL)

    def become_new(self, order: Order, lock: int) -> NoReturn:
        """Replace this process with the installed program. Call this once everything is closed."""
        with contextlib.suppress(OSError), editing_endpoints(self._home) as endpoints:
            if not endpoints.pids:  # The file was removed, so restore the ports.
                vars(endpoints).update(vars(self._endpoints), pids={})
            endpoints.pids[self._name] = os.getpid()
        command = self._command(order, f"--lock-fd={lock}")
        os.set_inheritable(lock, True)
        sys.stdout.flush()
        sys.stderr.flush()
        os.execve(command[0], command, _environment(self._home))

    def _command(self, order: Order, mode: str) -> list[str]:
        flags = self._flags.as_bound(self._name, Endpoints.read(self._home))
        return command_line("serve", self._name, *flags.arguments(), mode, python=order.python)

    def _tell(self, progress: Progress) -> None:
        self._told = progress
        progress.tell(self._home, self._name)


def _environment(home: Home) -> dict[str, str]:
    return USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)}


async def _trial(command: list[str], environment: dict[str, str]) -> str:
    """Run the start check. Return why the program cannot start, or "" if it can."""
    try:
        trial = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
        )
    except OSError as error:
        return f"{command[0]} cannot be run ({error.strerror}); install Shiftboss again."
    try:
        _, said = await asyncio.wait_for(trial.communicate(), _TRIAL_SECONDS)
    except TimeoutError:
        return f"The installed Shiftboss did not load in {_TRIAL_SECONDS} s; try again."
    finally:
        signals.send(trial, signal.SIGKILL)
        await trial.wait()
    if not trial.returncode:
        return ""
    lines = said.decode(errors="replace").strip().splitlines() or [f"status {trial.returncode}"]
    last = one_line(lines[-1], _CAUSE_CHARACTERS)
    if last.startswith("Error: "):
        return last.removeprefix("Error: ")
    return f"The installed Shiftboss cannot start ({last}); install it again."
