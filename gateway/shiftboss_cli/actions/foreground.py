"""Runs another program on this process's terminal, and cleans up even after a hang-up."""

import contextlib
import os
import signal
import subprocess
import termios
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import FrameType
from typing import Self

import psutil

from shiftboss_cli.render.output import remark
from shiftboss_common.processes import signals
from shiftboss_common.processes.psutil_errors import UNREADABLE

_TERMINATING_SIGNALS = (signal.SIGHUP, signal.SIGTERM)
_SIGNALS = (*_TERMINATING_SIGNALS, signal.SIGINT, signal.SIGQUIT)
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.05


def safe_remark(text: str) -> None:
    """Print a message to standard error, ignoring the error if the terminal is closed."""
    with contextlib.suppress(OSError):
        remark(text)


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


class Foreground:
    """A context in which the first signal raises SystemExit, and later signals are ignored.

    Every `finally` block therefore runs, and a second signal cannot interrupt the clean-up.
    """

    def __enter__(self) -> Self:
        self._handled: Collection[int] = _SIGNALS
        # Use a handler, because the child would inherit SIG_IGN.
        self._handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(
        self,
        command: Sequence[str],
        directory: str,
        env: Mapping[str, str],
        *,
        own_session: bool = False,
    ) -> int:
        """Return the program's exit status, or minus the signal that ended it."""
        modes = termios.tcgetattr(0) if has_terminal() else None
        # Ignore Ctrl-C if the child shares our process group, and so receives it too.
        self._handled = _SIGNALS if own_session else _TERMINATING_SIGNALS
        program = subprocess.Popen(command, cwd=directory, env=env, start_new_session=own_session)
        try:
            return program.wait()
        finally:
            self._handled = ()  # Users often press Ctrl-C repeatedly to quit an agent.
            if program.returncode is None:
                _end_tree(program.pid)
                program.wait()
            with contextlib.suppress(termios.error):
                if modes:  # A crash leaves the terminal in raw mode.
                    termios.tcsetattr(0, termios.TCSANOW, modes)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number in self._handled:
            self._handled = ()
            raise SystemExit(128 + number)


def _end_tree(pid: int) -> None:
    """End a process and its descendants.

    The process may be a launcher, whose child would otherwise keep writing the conversation.
    """
    with contextlib.suppress(*UNREADABLE):
        root = psutil.Process(pid)
        alive = [root, *root.children(recursive=True)]
        begun = root.create_time()
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in alive:
                with contextlib.suppress(*UNREADABLE):
                    signals.send(process, number)
            alive = _survivors(alive)
        # SIGHUP also reaches the launcher, which can exit before its child has saved its work.
        _survivors(list(_in_our_job(begun)))


def _in_our_job(since: float) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with contextlib.suppress(*UNREADABLE):
            ours = os.getpgid(process.pid) == os.getpgrp() and process.pid != os.getpid()
            if ours and process.create_time() >= since:
                yield process


def _survivors(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Wait up to the grace period for processes to exit, and return those still alive."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except UNREADABLE:
        return False
