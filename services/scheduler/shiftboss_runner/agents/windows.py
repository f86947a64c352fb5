"""Collects what an agent says of its account's usage windows."""

from datetime import datetime

from shiftboss.scheduler.v1.agents_pb2 import UsageWindow
from shiftboss_common.times import to_timestamp
from shiftboss_runner.agents.reset_times import from_epoch

_CLAUDES = {
    "five_hour": "5-hour",
    "seven_day": "7-day",
    "seven_day_opus": "7-day Opus",
    "seven_day_sonnet": "7-day Sonnet",
    "seven_day_overage_included": "7-day with extra usage",
}
_MOST_PERCENT = 1000
_MOST_MINUTES = 366 * 24 * 60


class Windows:
    def __init__(self) -> None:
        self.latest: dict[str, UsageWindow] = {}

    def take_claude(self, limit: object, now: datetime) -> None:
        """Take Claude's `rate_limit_info`, which details the nearest window, and may list all."""
        if not isinstance(limit, dict):
            return
        nearest = {"utilization": 1, **limit} if limit.get("status") == "rejected" else limit
        listed = limit.get("unifiedWindows")
        others = listed.items() if isinstance(listed, dict) else ()
        for kind, window in (*others, (str(limit.get("rateLimitType")), nearest)):
            match window:
                case {"utilization": int(used) | float(used), "resetsAt": reset} if (
                    kind in _CLAUDES
                ):
                    self._take(_CLAUDES[kind], used * 100, reset, now)

    def take_codex(self, limits: object, time: datetime) -> None:
        """Take the `rate_limits` of a record in Codex's history."""
        for window in limits.values() if isinstance(limits, dict) else ():
            match window:
                case {
                    "used_percent": int(used) | float(used),
                    "window_minutes": int(minutes),
                    "resets_at": reset,
                } if 0 < minutes <= _MOST_MINUTES:
                    self._take(_name_for(minutes), used, reset, time)

    def _take(self, name: str, percent: float, reset: object, time: datetime) -> None:
        until = from_epoch(reset, time) if isinstance(reset, int | float) else None
        if until and 0 <= percent <= _MOST_PERCENT:
            self.latest[name] = UsageWindow(
                name=name,
                used_percent=round(percent, 1),
                reset_time=to_timestamp(until),
                update_time=to_timestamp(time),
            )


def _name_for(minutes: int) -> str:
    hours = max(round(minutes / 60), 1)
    return f"{hours}-hour" if hours % 24 else f"{hours // 24}-day"
