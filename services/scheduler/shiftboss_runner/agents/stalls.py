"""Detects a stalled agent: one that sends nothing, although it is not waiting for anything."""

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.units import format_duration
from shiftboss_runner.agents.failures import quoting
from shiftboss_runner.runs.run import Run, failure

# A tool may be silent for a long time. It still has a limit, since an agent may never report its
# end.
_TIMES_AS_LONG_IN_A_TOOL = 8


class StallWatch:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._limit = run.context.settings.stall_after
        self._last_seen = 0, False
        self._silent_since = run.context.clock.awake_seconds()

    def check(self, message_count: int, *, excused: bool, in_tool: bool) -> RunReport | None:
        """Return a failure report if the agent has been silent for too long."""
        now = self._run.context.clock.awake_seconds()
        if excused or (message_count, in_tool) != self._last_seen:
            self._last_seen, self._silent_since = (message_count, in_tool), now
        times = _TIMES_AS_LONG_IN_A_TOOL if in_tool else 1
        if now - self._silent_since < times * self._limit.total_seconds():
            return None
        where = "in a tool call" if in_tool else "with no tool running"
        silence = f"was silent for {format_duration(times * self._limit)} {where}"
        reason = quoting(f"{self._run.task.agent} {silence}", self._run.spool.end_of_output(400))
        return failure(reason, task_pb2.FAILURE_CODE_STALLED)
