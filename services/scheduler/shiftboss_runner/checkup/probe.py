"""Runs a program briefly for its output, and kills all of its processes afterwards."""

import asyncio
import contextlib
import os
import signal
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from subprocess import DEVNULL
from typing import IO, Any

from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import start_time
from shiftboss_common.text.plain import plain
from shiftboss_runner.keeper import strays
from shiftboss_runner.keeper.contract import RUN_VARIABLE

_OUTPUT_BYTES = 1 << 16


@dataclass(frozen=True)
class Probe:
    directory: str
    environment: Mapping[str, str]
    seconds: float
    # Given a command, returns the command line and the environment that run it in a sandbox.
    confine: Callable[[Sequence[str]], tuple[list[str], dict[str, str]]] | None = None

    async def output(self, *command: str) -> str:
        """Return the end of a command's output, or "" if it cannot run or times out."""
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as printed:
            async with (
                self.started(command, DEVNULL, printed, printed) as process,
                asyncio.timeout(self.seconds),
            ):
                await process.wait()
            return end_of(printed)
        return ""

    @contextlib.asynccontextmanager
    async def started(
        self, command: Sequence[str], stdin: int, stdout: int | IO[Any], stderr: IO[Any]
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        mark = f"checkup-{uuid.uuid4().hex}"
        command, env = self.confine(command) if self.confine else (command, self.environment)
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self.directory,
            env={**env, RUN_VARIABLE: mark},
            start_new_session=True,
        )
        started = start_time(process.pid)
        try:
            yield process
        finally:
            # Not in a thread: this must finish even when Ctrl-C has cancelled us.
            _end(process.pid, started, mark)
            await process.wait()


def end_of(printed: IO[bytes]) -> str:
    printed.seek(max(os.fstat(printed.fileno()).st_size - _OUTPUT_BYTES, 0))
    return plain(printed.read(_OUTPUT_BYTES).decode(errors="replace")).strip()


def _end(pid: int, started: float | None, mark: str) -> None:
    strays.end(mark, None, [] if started is None else [(pid, started)])
    if start_time(pid) is None:  # Otherwise the pid has been reused, and the group is unrelated.
        # Kills orphans that cleared the marker variable.
        signals.send_to_group(pid, signal.SIGKILL)
