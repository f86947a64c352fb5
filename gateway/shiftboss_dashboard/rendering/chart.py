"""Computes the coordinates of the SVG chart of a machine's recent load and memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.times import from_timestamp

WIDTH, HEIGHT = 300, 72
LONGEST_SPAN = timedelta(minutes=30)
_SHORTEST_SPAN = timedelta(minutes=1)
_STEP = 3  # Readings are bucketed by this width, and each bucket's highest is drawn.


@dataclass(frozen=True)
class Chart:
    span: timedelta
    load: str  # The `points` of a polyline.
    memory: str
    starts: list[tuple[int, Task]]


def memory_used(reading: Reading) -> float:
    total = reading.memory_total_bytes
    return 1 - reading.memory_available_bytes / total if total else 0


def draw(history: Sequence[Reading], started: Iterable[Task], now: datetime) -> Chart:
    """Return the chart of a machine's readings and of the tasks that started on it.

    The memory axis ends at the machine's total. The load axis ends at the peak load per core, or at
    1 if the peak is lower.
    """
    oldest = from_timestamp(history[0].create_time) if history else now
    span = min(max(now - oldest, _SHORTEST_SPAN), LONGEST_SPAN)
    peak = max((reading.load_per_core for reading in history), default=0)

    def x_of(time: Timestamp) -> int:
        return round(WIDTH * (1 - (now - from_timestamp(time)) / span) / _STEP) * _STEP

    def line(fraction: Callable[[Reading], float]) -> str:
        highest: dict[int, float] = {}
        for reading in history:
            x = x_of(reading.create_time)
            highest[x] = max(highest.get(x, 0), fraction(reading))
        return " ".join(f"{x},{2 + (HEIGHT - 4) * (1 - y):.1f}" for x, y in highest.items())

    starts = [(x, task) for task in started if 0 <= (x := x_of(task.start_time)) <= WIDTH]
    load = line(lambda reading: reading.load_per_core / max(peak, 1))
    return Chart(span, load, line(memory_used), starts)
