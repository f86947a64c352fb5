"""The order in which a plan takes the queue's lanes, leaving out those whose answer is known."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from shiftboss_scheduler.decide.bands import Band, Group, lanes_in
from shiftboss_scheduler.decide.model import Shape, Wait, Waiter, World
from shiftboss_scheduler.decide.rank import Rank, last_within, rank

# False if the task was evicted, and then its rank, which is unique.
Position = tuple[bool, Rank]


class Head(NamedTuple):
    """A lane's first task."""

    position: Position
    shape: Shape
    waiter: Waiter
    behind: Iterator[Waiter]
    owed: bool
    band: Band | None  # The band whose first lane this is.


class Line:
    """Hands out the first task of each lane, by rank.

    Of a band, only the first lane is in line. If it must wait, the lanes that would get the same
    answer are held with it, unread. The world may change before their turn, so each change puts
    those whose turn has not come back in line.
    """

    def __init__(
        self, lanes: Mapping[Shape, Iterable[Waiter]], groups: Iterable[Group], world: World
    ) -> None:
        self._world = world
        self._evicted = {o.waiter.task_id for m in world.machines for o in m.evicted}
        self._heads: list[Head] = []
        self._held: list[tuple[Band, Wait]] = []
        self._passed: list[tuple[Band, Wait]] = []
        self.reached: Position | None = None  # Every lane before this has had its turn.
        single = dict(lanes)
        for group in groups:
            shape = group.shape
            # The first two do not go by rank, and the third's wait can take its desktop away.
            if shape.frozen_on or _is_owed_a_turn(shape, world) or shape.holds_desktop:
                single.update((lane.shape, lane) for lane in lanes_in(group))
            else:
                self._push_band(Band(group, group.bookings))
        for shape, waiters in single.items():
            self._push(shape, iter(waiters), owed=_is_owed_a_turn(shape, world))
        self._any_owed = any(head.owed for head in self._heads)

    def position(self, shape: Shape, waiter: Waiter) -> Position:
        return waiter.task_id not in self._evicted, rank(shape, waiter, self._world.now)

    def pop(self) -> Head | None:
        """Pop the highest-ranked task, unless one that a usage limit stopped wants its agent."""
        if not self._heads:
            return None
        first = self._heads[0]
        self.reached = max(first.position, self.reached or first.position)
        if self._any_owed and not first.owed:
            before = [h for h in self._heads if h.owed and h.shape.agent in first.shape.agents]
            if before:
                self._heads.remove(head := min(before))
                heapq.heapify(self._heads)
                return head
        return heapq.heappop(self._heads)

    def advance(self, head: Head) -> None:
        """Put in line what was behind a task that waits no longer."""
        self._push(head.shape, head.behind, owed=head.owed)
        if head.band:
            self._push_band(replace(head.band, after=head.waiter))

    def hold(self, head: Head, wait: Wait, world: World) -> None:
        """Hold the lanes that must wait as this one does, and put the rest of its band in line."""
        if head.band:
            smaller, alike, larger = head.band.split(head.shape, world)
            self._held.append((alike, wait))
            self._push_band(smaller)
            self._push_band(larger)

    def release(self) -> None:
        """Put the held lanes whose turn has not come back in line, as the world has changed."""
        assert self.reached is not None
        held, self._held = self._held, []
        for band, wait in held:
            last = last_within(self.reached[1], band.group.shape, self._world.now)
            self._passed.append((replace(band, through=last), wait))
            self._push_band(replace(band, after=last))

    def waiting_bands(self) -> list[tuple[Band, Wait]]:
        return [*self._passed, *self._held]

    def _push_band(self, band: Band) -> None:
        if lane := band.first():
            self._push(lane.shape, iter(lane), owed=False, band=band)

    def _push(
        self, shape: Shape, waiters: Iterator[Waiter], *, owed: bool, band: Band | None = None
    ) -> None:
        if waiter := next(waiters, None):
            head = Head(self.position(shape, waiter), shape, waiter, waiters, owed, band)
            heapq.heappush(self._heads, head)


def _is_owed_a_turn(shape: Shape, world: World) -> bool:
    """Return whether a usage limit has interrupted work that was under way."""
    if shape.parked or not (shape.begun and world.accounts):
        return shape.parked
    accounts = (world.account(machine, shape.agent) for machine in world.machines)
    return any(account and account.HasField("usage_limit") for account in accounts)
