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

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.processes import Flags, command_line
from shiftboss_cli.daemon.restarts import RESTART_SIGNAL, Order, Progress, Stage
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_client.endpoints import Endpoints, editing_endpoints
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.processes import signals
from shiftboss_common.text.plain import one_line

_START_CHECK_SECONDS = 180
_CAUSE_CHARACTERS = 1000


class Restart:
    def __init__(self, process: Process, flags: Flags) -> None:
        self._process = process
        self._home, self._name = process.home, process.name
        self._flags = flags
        self._endpoints = Endpoints()
        self._reported = Progress()
        self._signalled = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(RESTART_SIGNAL, self._signalled.set)

    @property
    def order(self) -> Order | None:
        return Order.read(self._home, self._name)

    def note_serving(self) -> None:
        """Mark any pending restart order as done, since this process has only just started."""
        if self.order:
            Order.withdraw(self._home, self._name)
            self._report(Progress(Stage.DONE))

    def request_restart(self) -> bool:
        """Request a restart of this process. Return whether an order is now pending."""
        with contextlib.suppress(OSError):
            if not self.order:
                Order(sys.executable).write(self._home, self._name)
                self._signalled.set()
        return bool(self.order)

    async def ordered(self) -> None:
        while not self.order:
            await self._signalled.wait()
            self._signalled.clear()

    async def at_once(self) -> None:
        """Restart as soon as an order passes the start check. For processes with no runs."""
        while not await self.passes_start_check():
            await self.ordered()
        self.begin()

    def note_waiting(self, tasks: list[str]) -> None:
        if tasks != self._reported.tasks:
            self._report(Progress(Stage.UNDER_WAY, tasks))

    async def passes_start_check(self) -> bool:
        """Return whether an order is pending and its program can start. Refuse it if not."""
        if not (order := self.order):
            return False
        self._report(Progress(Stage.UNDER_WAY))
        if cause := await _run_start_check(
            self._command(order, "--trial"), _environment(self._home)
        ):
            log.error("not restarting", cause=cause)
            Order.withdraw(self._home, self._name)
            self._report(Progress(Stage.REFUSED, cause=cause))
        return not cause and self.order is not None

    def begin(self) -> None:
        log.info("restarting", process=self._name)
        self._endpoints = Endpoints.read(self._home)
        self._process.stop(RESTART_SIGNAL)

    def exec_new_version(self, order: Order, lock: int) -> NoReturn:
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

    def _report(self, progress: Progress) -> None:
        self._reported = progress
        progress.write(self._home, self._name)


def _environment(home: Home) -> dict[str, str]:
    return USER_ENVIRONMENT | {"SHIFTBOSS_HOME": str(home.path)}


async def _run_start_check(command: list[str], environment: dict[str, str]) -> str:
    """Run the start check. Return why the program cannot start, or "" if it can."""
    try:
        check = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
        )
    except OSError as error:
        return f"{command[0]} cannot be run ({error.strerror}); install Shiftboss again."
    try:
        async with asyncio.timeout(_START_CHECK_SECONDS):
            _, stderr = await check.communicate()
    except TimeoutError:
        return f"The installed Shiftboss did not load in {_START_CHECK_SECONDS} s; try again."
    finally:
        signals.send(check, signal.SIGKILL)
        await check.wait()
    if not check.returncode:
        return ""
    lines = stderr.decode(errors="replace").strip().splitlines() or [f"status {check.returncode}"]
    last = one_line(lines[-1], _CAUSE_CHARACTERS)
    if last.startswith("Error: "):
        return last.removeprefix("Error: ")
    return f"The installed Shiftboss cannot start ({last}); install it again."
