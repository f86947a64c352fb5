"""Starts a session's programs, and ends them and all their descendants."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from shiftboss_common.processes import signals

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2.0
_LAST_SECONDS = 6.0


def become_subreaper() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork(work: Callable[[], object]) -> int:
    """Run `work` in a child process, which gets SIGTERM if this process dies. Return its pid."""
    if pid := os.fork():
        return pid
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        work()
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)


def spawn(*command: str) -> int:
    return fork(lambda: os.execvp(command[0], command))


def reap() -> dict[int, int]:
    """Return the exit status of each child that has ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    return ended


def end_all() -> None:
    """End every descendant, a generation at a time: each one's orphans become our children.

    Only children are signalled, since their pids cannot be reused before they are reaped.
    """
    began = time.monotonic()
    asked: set[int] = set()
    while (waited := time.monotonic() - began) < _LAST_SECONDS:
        reap()
        if not (children := _children()):
            return
        for pid in children:
            if waited > _GRACE_SECONDS:
                signals.send(pid, signal.SIGKILL)
            elif pid not in asked:
                signals.send(pid, signal.SIGTERM)
        asked |= children
        signal.sigtimedwait([signal.SIGCHLD], 0.1)


def _children() -> set[int]:
    me = [b"%d" % os.getpid()]
    pids = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())
    return {pid for pid in pids if _status(pid)[1:2] == me}


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the name, or none if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
