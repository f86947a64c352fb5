"""Decides when a requested pause takes effect."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import PurePath

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_runner.keeper import tree
from shiftboss_runner.runs.run import Run

_GIT_SECONDS = 5 * 60
_GIT_POLL_SECONDS = 0.25
_UNINTERRUPTIBLE = ("push", "merge", "rebase")
_OPTIONS_WITH_A_VALUE = (
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
    "--super-prefix",
)


async def until_due(run: Run, *, turn_seconds: float = 0) -> None:
    """Return when it is time to pause, and acknowledge each order until then."""
    clock = run.context.clock
    asked_at = due_at = None
    while True:
        ordered, desired_state, now = (
            run.ordered.next(),
            run.order.desired_state,
            clock.awake_seconds(),
        )
        if desired_state == runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE:
            return
        if not run.pause_wanted:
            asked_at = due_at = wait = None
        else:
            asked_at = now if asked_at is None else asked_at
            wait = (
                asked_at + turn_seconds - now
                if desired_state == runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN
                else 0
            )
        if wait is not None and wait <= 0:
            due_at = now if due_at is None else due_at
            busy = now < due_at + _GIT_SECONDS and await asyncio.to_thread(_git_is_busy, run)
            if ordered.is_set():
                continue
            if not busy:
                return
            wait = _GIT_POLL_SECONDS
        run.acknowledge()
        await clock.wait(ordered, wait)


def is_uninterruptible(arguments: Sequence[str]) -> bool:
    """Return whether a command line is that of a git push, merge or rebase."""
    words = iter(arguments)
    if PurePath(next(words, "")).name != "git" and not next(words, "").endswith("/git"):
        return False  # A wrapper script named git is the second argument, after its interpreter.
    for word in words:
        if word in _OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return word in _UNINTERRUPTIBLE
    return False


def _git_is_busy(run: Run) -> bool:
    keeper = run.keeper and run.keeper.pid
    for process in tree.processes(tree.Tree(keeper, run.id).pids() if keeper else ()):
        with contextlib.suppress(*UNREADABLE):
            if is_uninterruptible(process.cmdline()):
                return True
    return False
