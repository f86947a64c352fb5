"""Groups of lanes, and the bands of a group whose lanes all get the same answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from shiftboss_scheduler.decide.model import Shape, Waiter, World
from shiftboss_scheduler.decide.rank import AFTER_ALL, BEFORE_ALL
from shiftboss_scheduler.decide.rules import booking_thresholds


class Lane(Protocol):
    @property
    def shape(self) -> Shape: ...

    def __iter__(self) -> Iterator[Waiter]:
        """Yield the tasks, oldest first."""


class Group(Protocol):
    """Lanes that differ only in their memory, and in projects that have the same rules.

    The rules can tell such lanes apart only by their bookings. A project with a limit of its own
    shares no group with another, since its count of running tasks is its own too.
    """

    @property
    def key(self) -> str: ...

    @property
    def shape(self) -> Shape:
        """The shape of any one of the lanes."""

    @property
    def bookings(self) -> range:
        """A range that holds every lane's booking."""

    def first(self, bookings: range, after: Waiter) -> Lane | None:
        """Return the lane whose first task is the oldest of those that are newer than `after`."""


@dataclass(frozen=True)
class Band:
    """The lanes of a group within a range of bookings, and a range of their first tasks' ages."""

    group: Group
    bookings: range
    after: Waiter = BEFORE_ALL
    through: Waiter = AFTER_ALL

    def first(self) -> Lane | None:
        return self.group.first(self.bookings, self.after) if self.bookings else None

    def split(self, shape: Shape, world: World) -> tuple["Band", "Band", "Band"]:
        """Return the lanes that book less, those that get this shape's answer, and the rest."""
        start, stop = low, high = self.bookings.start, self.bookings.stop
        for threshold in booking_thresholds(shape, world) if high - low > 1 else ():
            if shape.booking <= threshold:
                high = min(high, threshold + 1)
            else:
                low = max(low, threshold + 1)
        return (
            replace(self, bookings=range(start, low)),
            replace(self, bookings=range(low, high)),
            replace(self, bookings=range(high, stop)),
        )


def lanes_in(group: Group) -> Iterator[Lane]:
    after = BEFORE_ALL
    while lane := group.first(group.bookings, after):
        yield lane
        after = next(iter(lane))
