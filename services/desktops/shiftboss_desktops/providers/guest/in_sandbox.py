"""Starts a desktop's window manager and terminal in a task's sandbox, and then the task's command.

Arguments: OPENBOX XTERM WIDTH HEIGHT COMMAND...
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from . import processes
from .session import SIGNALS, Ended, Session, display_files

_POLL_SECONDS = 1
_CANNOT_START = 127


def main() -> None:
    openbox, xterm, width, height, *command = sys.argv[1:]
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    ready, report = os.pipe()
    # Forked twice, so that the command has no child that it did not start.
    if child := os.fork():
        os.close(report)
        os.waitpid(child, 0)
        os.read(ready, 1)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(_CANNOT_START)
    if os.fork():
        os._exit(0)
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # An agent's streams carry its protocol.
        os.dup2(nothing, stream)
    os.environ.setdefault("SHELL", shutil.which("bash", path=os.defpath) or "/bin/sh")
    display = int(os.environ["DISPLAY"].removeprefix(":"))
    _Programs(Path(), display, int(width), int(height)).keep_running(openbox, xterm, report)


class _Programs(Session):
    """A session whose X server is outside."""

    def keep_running(self, openbox: str, xterm: str, report: int) -> NoReturn:
        """Start the programs, and again for each new X server, as a person may restart it."""
        server = self._server_identity()
        self._try_to_start(openbox, xterm)
        os.write(report, b".")
        while True:
            time.sleep(_POLL_SECONDS)
            processes.reap()
            if (latest := self._server_identity()) not in (None, server):
                server = latest
                self._try_to_start(openbox, xterm)

    def _try_to_start(self, openbox: str, xterm: str) -> None:
        self._needed = {}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        with contextlib.suppress(Ended):  # A task goes on when its desktop is stopped.
            self._start_programs(openbox, xterm)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _server_identity(self) -> int | None:
        try:
            return display_files(self._display)[1].stat().st_mtime_ns
        except OSError:
            return None


if __name__ == "__main__":
    main()
