"""A desktop's session: it starts the programs, reports when they are ready, and ends them."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

from . import layout, processes, root_window

SIGNALS = (signal.SIGCHLD, signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_START_SECONDS = 60
# About the size of a character of the terminal's font, in pixels.
_CELL_WIDTH, _CELL_HEIGHT = 10, 21
_MARGIN = 24


class Ended(Exception):
    pass


class Session:
    def __init__(self, folder: Path, display: int, width: int, height: int) -> None:
        self._folder = folder
        self._display = display
        self._width, self._height = width, height
        self._needed: dict[int, str] = {}
        self._server = 0  # The X server's pid.

    def run(self, *listening: str) -> None:
        """Run until told to stop or until the X server exits, then end every remaining program."""
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        processes.become_subreaper()
        os.chdir(Path.home())
        os.environ["DISPLAY"] = f":{self._display}"
        os.environ["XAUTHORITY"] = str(self._folder / layout.XAUTHORITY)

        try:
            self._start_all(listening)
            (self._folder / layout.READY).write_text("ready")
            self._needed = {
                self._server: self._needed[self._server]
            }  # People may close the others.
            while True:
                self._handle_signal(signal.sigwait(SIGNALS))
        except Ended as why:
            print(why, file=sys.stderr, flush=True)
        finally:
            processes.end_all()
            self._free_display()

    def _start_all(self, listening: tuple[str, ...]) -> None:
        port = f"-rfbport={layout.VNC_PORTS + self._display}"
        # An X server that inherits SIGUSR1 as ignored sends it to its parent once it is ready.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        self._server = self._start(*self._server_command(), port, *listening)
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        self._await()
        self._start_programs("openbox", "xterm")

    def _start_programs(self, openbox: str, xterm: str) -> None:
        report = f"/bin/sh -c 'kill -USR1 {os.getpid()}'"
        self._start(openbox, "--sm-disable", "--startup", report)
        self._await()
        self._start(xterm, *self._terminal_arguments())
        self._await(child=processes.fork(root_window.paint_and_await_focus))

    def _start(self, *command: str) -> int:
        pid = processes.spawn(*command)
        self._needed[pid] = command[0]
        return pid

    def _await(self, child: int | None = None) -> None:
        """Wait for `child` to exit, or by default for the newest program to send SIGUSR1."""
        deadline = time.monotonic() + _START_SECONDS
        while found := signal.sigtimedwait(SIGNALS, max(0, deadline - time.monotonic())):
            ended = self._handle_signal(found.si_signo)
            if child in ended if child else found.si_signo == signal.SIGUSR1:
                return
        *_, newest = self._needed.values()
        raise Ended(f"{newest} was not ready after {_START_SECONDS} seconds.")

    def _handle_signal(self, number: int) -> dict[int, int]:
        """Act on a signal, and return the children that have ended."""
        if number not in (signal.SIGCHLD, signal.SIGUSR1):
            raise Ended("The desktop was told to stop.")
        ended = processes.reap()
        for pid, name in self._needed.items():
            if pid in ended:
                how = f"status {ended[pid]}" if ended[pid] >= 0 else f"signal {-ended[pid]}"
                raise Ended(f"{name} ended with {how}.")
        return ended

    def _server_command(self) -> list[str]:
        return [
            next(filter(shutil.which, layout.X_SERVERS), layout.X_SERVERS[0]),
            f":{self._display}",
            *("-geometry", f"{self._width}x{self._height}", "-depth", "24", "-dpi", "96"),
            *("-auth", str(self._folder / layout.XAUTHORITY), "-noreset", "-s", "0"),
            f"-PasswordFile={self._folder / layout.PASSWORD}",
            "-SecurityTypes=VncAuth",
            "-desktop=Shiftboss",
            "-AlwaysShared",
            # An agent clicks by the pixel, so the size must not follow a viewer's window.
            "-AcceptSetDesktopSize=0",
            # Every client comes from one address, so a few wrong passwords would lock all out.
            "-UseBlacklist=0",
        ]

    def _terminal_arguments(self) -> list[str]:
        columns = min(100, max(10, (self._width - 2 * _MARGIN) // _CELL_WIDTH))
        rows = min(30, max(3, (self._height - 3 * _MARGIN) // _CELL_HEIGHT))
        return [
            *("-title", "Terminal", "-geometry", f"{columns}x{rows}+{_MARGIN}+{_MARGIN}"),
            *("-fa", "DejaVu Sans Mono", "-fs", "11", "-bg", "#14181d", "-fg", "#e6e6e6"),
            *("-b", "8", "-sl", "5000", "-ut"),
        ]

    def _free_display(self) -> None:
        """Remove the lock and socket of a killed X server, which would keep its display in use."""
        lock, socket = display_files(self._display)
        try:
            if int(lock.read_text()) == self._server:
                socket.unlink(missing_ok=True)
                lock.unlink()
        except (OSError, ValueError):
            pass


def display_files(display: int) -> tuple[Path, Path]:
    """Return the lock and the socket by which X servers claim a display."""
    return Path(f"/tmp/.X{display}-lock"), Path(f"/tmp/.X11-unix/X{display}")
