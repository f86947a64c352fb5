"""Waits until a runner can restart safely. Shell commands survive a restart, but agents do not."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss_common.clock import Clock
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.runs.run import Run

_TURN_SECONDS = 2 * 60 * 60  # As for a pause.
_ANSWER_SECONDS = 2  # The scheduler answers automatically approved requests within this time.
_POLL_SECONDS = 0.05
_DRIVER = "shiftboss_runner.agents.driver"


def suspension(*, between_turns: bool = False) -> RunReport:
    return RunReport(
        state=runner_pb2.RUN_STATE_SUSPENDED,
        reason="The runner restarts.",
        between_turns=between_turns,
    )


def stop_after_turn(run: Run) -> None:
    run.takes_messages = False
    if run.task.agent != SHELL and run.report.state == runner_pb2.RUN_STATE_STARTING:
        run.stop(suspension(between_turns=True))


async def until_turns_end(
    runs: Callable[[], Iterable[Run]], clock: Clock, go_on_waiting: Callable[[list[str]], bool]
) -> bool:
    """Wait until no run needs this runner, and return whether any did.

    `go_on_waiting` is called repeatedly with the busy tasks' ids, and returns False to end the
    wait.
    """
    began = quiet_since = clock.awake_seconds()
    requests: list[str] = []
    while busy := [run for run in runs() if _needs_its_runner(run)]:
        now, ids = clock.awake_seconds(), sorted({run.task.id for run in busy}, key=int)
        if not go_on_waiting(ids) or now - began >= _TURN_SECONDS:
            return True
        if (present := [run.report.approval.id for run in busy]) != requests:
            requests, quiet_since = present, now
        # A person may not answer for hours. The request stays open, and its answer starts a run.
        if all(requests) and now - quiet_since >= _ANSWER_SECONDS:
            for run in busy:
                run.stop(suspension())
        await asyncio.sleep(_POLL_SECONDS)
    return bool(requests)


def _needs_its_runner(run: Run) -> bool:
    if run.over.is_set():
        return False
    setting_up = run.report.state == runner_pb2.RUN_STATE_STARTING
    clearing_up = run.keeper is None or run.keeper.gone.is_set()
    return run.task.agent != SHELL or setting_up or clearing_up


class DriverWatch:
    """Detects an upgrade on disk that precedes the on-demand import of the agent driver."""

    def __init__(self) -> None:
        self._stamp = _driver_stamp()

    def newly_replaced(self) -> bool:
        """Return whether importing the driver would mix two versions. True once for each change."""
        if _DRIVER in sys.modules:
            return False
        before, self._stamp = self._stamp, _driver_stamp()
        return before != self._stamp


def _driver_stamp() -> tuple[int, int] | None:
    try:
        file = (Path(__file__).parents[1] / "agents" / "driver.py").stat()
    except OSError:
        return None
    return file.st_ino, file.st_mtime_ns
