"""Lends this process's terminal to another program, and outlives the terminal if need be."""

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

_DISMISSALS = (signal.SIGHUP, signal.SIGTERM)
_SIGNALS = (*_DISMISSALS, signal.SIGINT, signal.SIGQUIT)
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.05


def tell(text: str) -> None:
    """Make a remark, unless the terminal has gone."""
    with contextlib.suppress(OSError):
        remark(text)


class Foreground:
    """Inside it, a signal leaves through every `finally`, and none cuts that clearing up short."""

    def __enter__(self) -> Self:
        self._obeyed: Collection[int] = _SIGNALS
        # A handler, unlike SIG_IGN, is not passed on to the program.
        self._handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, command: Sequence[str], directory: str, env: Mapping[str, str]) -> int:
        """Return the program's exit status, or minus the signal that ended it."""
        modes = termios.tcgetattr(0)
        self._obeyed = _DISMISSALS  # It shares our process group, so the keyboard reaches both.
        program = subprocess.Popen(command, cwd=directory, env=env)
        try:
            return program.wait()
        finally:
            self._obeyed = ()  # People quit an agent by pressing Ctrl-C until it goes.
            if program.returncode is None:
                _end_tree(program.pid)
                program.wait()
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, modes)  # A crash leaves it raw.

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number in self._obeyed:
            self._obeyed = ()
            raise SystemExit(128 + number)


def _end_tree(pid: int) -> None:
    """The program can be a launcher, whose child would go on writing the conversation."""
    with contextlib.suppress(*UNREADABLE):
        root = psutil.Process(pid)
        alive = [root, *root.children(recursive=True)]
        begun = root.create_time()
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in alive:
                with contextlib.suppress(*UNREADABLE):
                    signals.send(process, number)
            alive = _outlasting(alive)
        # A hang-up reaches the launcher too, which can go before its child has saved its work.
        _outlasting(list(_in_our_job(begun)))


def _in_our_job(since: float) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with contextlib.suppress(*UNREADABLE):
            ours = os.getpgid(process.pid) == os.getpgrp() and process.pid != os.getpid()
            if ours and process.create_time() >= since:
                yield process


def _outlasting(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Give processes a while to end, and return those that have not."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except UNREADABLE:
        return False
