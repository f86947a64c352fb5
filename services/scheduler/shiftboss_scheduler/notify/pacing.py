"""Rate-limits a target's notifications. Notices that have to wait are sent together."""

from collections.abc import Sequence

_AT_ONCE = 10
_ROUTINE = ("finished", "failed")
_ROUTINE_GAP_SECONDS = 600
_PRESSING_GAP_SECONDS = 60


class Pace:
    """A token bucket for each event, kept as the time at which it will be full again."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def wait(self, events: Sequence[str], now: float) -> float:
        """Return the seconds until any of these events may be sent, with those before it."""
        due = (self._full_at.get(event, now) - (_AT_ONCE - 1) * _gap(event) for event in events)
        return max(min(due) - now, 0)

    def spend(self, event: str, now: float) -> None:
        full_at = max(self._full_at.get(event, now), now) + _gap(event)
        # An event that was sent early, along with another, does not overdraw its bucket.
        self._full_at[event] = min(full_at, now + _AT_ONCE * _gap(event))


def _gap(event: str) -> int:
    return _ROUTINE_GAP_SECONDS if event in _ROUTINE else _PRESSING_GAP_SECONDS
