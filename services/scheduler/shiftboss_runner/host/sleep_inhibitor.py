"""Prevents idle sleep while there is work, with `systemd-inhibit` or `caffeinate`."""

import asyncio
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping

from shiftboss_common.clock import Clock, sleep
from shiftboss_common.logs import log
from shiftboss_common.processes import signals

_PROGRAMS = {
    "systemd-inhibit": ("--what=idle", "--who=Shiftboss", "--why=Tasks are running or waiting"),
    "caffeinate": ("-i",),
}
# Both programs inhibit sleep while their command runs. This command exits when its input closes,
# and so whenever the runner exits, even by a crash.
_UNTIL_INPUT_ENDS = ("/bin/sh", "-c", "read line")
_LINGER_SECONDS = 30  # So that a stream of short tasks shares one process.
_RETRY_SECONDS = 600


class SleepInhibitor:
    def __init__(
        self, environment: Mapping[str, str], clock: Clock, has_work: Callable[[], bool]
    ) -> None:
        self._environment = environment
        self._clock = clock
        self._has_work = has_work
        self._worked = asyncio.Event()

    def notice(self) -> None:
        """Start inhibiting sleep if there is work now."""
        if not self._worked.is_set() and self._has_work():
            self._worked.set()

    async def run(self) -> None:
        while command := self._command():
            await self._worked.wait()
            try:
                await self._hold(command)
            except OSError as error:
                log.warning("cannot keep the machine awake", program=command[0], cause=str(error))
                await sleep(self._clock, _RETRY_SECONDS)
                self._worked.clear()
                self.notice()

    def _command(self) -> list[str] | None:
        for name, options in _PROGRAMS.items():
            if program := shutil.which(name, path=self._environment.get("PATH")):
                return [program, *options, *_UNTIL_INPUT_ENDS]
        return None

    async def _hold(self, command: list[str]) -> None:
        process = subprocess.Popen(
            command,
            env=self._environment,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin is not None
        try:
            while self._worked.is_set():
                self._worked.clear()
                self.notice()
                await sleep(self._clock, _LINGER_SECONDS)
                if process.poll() is not None:
                    raise OSError(f"it exited with {process.returncode}")
        finally:
            process.stdin.close()
            signals.send(process, signal.SIGKILL)
            process.wait()
