"""Renders a live page once for all the browsers that would be sent the same HTML.

The services answer a read of an owner or a viewer by its role alone. So the browsers of one role
that have one address open share a feed: one set of watches, and one rendering of each change.

A feed has no token of its own, and reads with that of a subscriber. Since the services never see
the other subscribers' tokens, the process's guard checks each one, and ends its stream when it is
revoked.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER, Role
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.loops import Signal, in_background
from shiftboss_dashboard.event_stream import Push
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_gateway.failures import Failure
from shiftboss_gateway.proxy import authorization_of
from shiftboss_gateway.responses import json_line

Topic = Callable[[PageRequest], AsyncIterable[object]]

_RETRY_SECONDS = 1
_REFRESH_SECONDS = 10  # Also refresh periodically, for data with no stream, such as settings.


class LiveRegion(Protocol):
    """What a feed needs of a `regions.Region`."""

    @property
    def slots(self) -> tuple[str, ...]: ...
    @property
    def follows(self) -> tuple[Topic, ...]: ...
    @property
    def min_interval_seconds(self) -> float: ...
    @property
    def personal(self) -> bool: ...
    async def render(self, page_request: PageRequest) -> tuple[dict[str, str], str]: ...


def audience(caller: Caller, regions: Sequence[LiveRegion]) -> Caller:
    """Return as much of a caller's identity as the regions' HTML may depend on."""
    # Any other role is limited by its token's subject, as an orchestrator is to its workspace.
    if caller.role in (ROLE_OWNER, ROLE_VIEWER) and not any(r.personal for r in regions):
        return Caller("", caller.role)
    return caller


class Feeds:
    """The feeds of the pages that are open. Each runs while it has a subscriber."""

    def __init__(self) -> None:
        self._feeds: dict[tuple[object, ...], _Feed] = {}

    async def subscribe(
        self, page_request: PageRequest, regions: Sequence[LiveRegion], push: Push
    ) -> None:
        """Push every region, and then what changes in them, until cancelled or a read fails."""
        http, dependencies = page_request.http, page_request.dependencies
        # Any role may subscribe, since the services refuse the reads that it may not make.
        caller = dependencies.guard.admit(authorization_of(http), Role.values(), "a page")
        # The regions see only what is in the key, so they cannot name one subscriber to another.
        page_request.caller = audience(caller, regions)
        key = (page_request.caller, http.scope["path"], http.scope["query_string"], *regions)
        with dependencies.guard.until_revoked(caller):
            feed = self._feeds.get(key)
            if feed is None or not feed.subscribers:
                feed = self._feeds[key] = _Feed(regions, dependencies.clock)
            try:
                await feed.send_to(page_request, push)
            finally:
                if not feed.subscribers and self._feeds.get(key) is feed:
                    del self._feeds[key]


@dataclass(eq=False)
class _Subscriber:
    page_request: PageRequest
    number: int  # Subscribers are numbered in the order in which they joined.
    error: Exception | None = None


@dataclass
class _Rendering:
    region: str
    slots: dict[str, str]
    problem: str
    joined: int  # How many subscribers had joined when its reads began.
    _events: dict[tuple[str, ...], bytes] = field(default_factory=dict)

    def event(self, slots: tuple[str, ...]) -> bytes:
        """Return the event with these slots, which is encoded once for all who lack them."""
        if slots not in self._events:
            html = {slot: self.slots[slot] for slot in slots}
            event = {"region": self.region, "slots": html, "problem": self.problem}
            self._events[slots] = json_line(event)
        return self._events[slots]


class _Feed:
    """Keeps the latest rendering of each region, and never waits for a subscriber.

    A subscriber that is slow skips the renderings that it missed.
    """

    def __init__(self, regions: Sequence[LiveRegion], clock: Clock) -> None:
        self.subscribers: list[_Subscriber] = []
        self._regions = regions
        self._clock = clock
        self._joined = 0
        self._latest: dict[str, _Rendering] = {}
        self._stale = {region: Signal() for region in regions}
        self._joining = Signal()
        self._changed = Signal()
        # It outlives the request that starts it, so it does not take on that request's id.
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def send_to(self, page_request: PageRequest, push: Push) -> None:
        subscriber = self._join(page_request)
        shown: dict[str, str] = {}
        problems: dict[str, str] = {}
        try:
            while not subscriber.error:
                changed = self._changed.next()
                for region in list(self._latest):
                    latest = self._latest[region]
                    # An earlier rendering could be older than the page that the browser loaded.
                    if latest.joined < subscriber.number or subscriber.error:
                        continue
                    slots = tuple(s for s, html in latest.slots.items() if shown.get(s) != html)
                    if slots or latest.problem != problems.get(region):
                        await push(latest.event(slots))
                    shown |= latest.slots
                    problems[region] = latest.problem
                await changed.wait()
            raise subscriber.error
        finally:
            self._remove(subscriber)

    def _join(self, page_request: PageRequest) -> _Subscriber:
        self._joined += 1
        self.subscribers.append(subscriber := _Subscriber(page_request, self._joined))
        for signal in (self._joining, *self._stale.values()):
            signal.fire()
        return subscriber

    def _remove(self, subscriber: _Subscriber) -> None:
        if subscriber in self.subscribers:
            self.subscribers.remove(subscriber)
            if not self.subscribers:
                self._task.cancel()

    def _end(self, subscribers: Sequence[_Subscriber], error: Exception) -> None:
        for subscriber in list(subscribers):
            subscriber.error = error
            self._remove(subscriber)
        self._changed.fire()

    async def _run(self) -> None:
        topics = {topic for region in self._regions for topic in region.follows}
        async with in_background(
            *(partial(self._repeat, partial(self._follow, topic)) for topic in topics),
            *(partial(self._repeat, partial(self._refresh, region)) for region in self._regions),
        ):
            await asyncio.Event().wait()

    async def _repeat(self, step: Callable[[_Subscriber], Awaitable[None]]) -> None:
        """Repeat a step with the oldest subscriber's token. A bad token ends only its stream."""
        while self.subscribers:
            reader = self.subscribers[0]
            try:
                await step(reader)
            except Exception as error:
                is_bad_token = isinstance(error, Failure) and error.status == "UNAUTHENTICATED"
                self._end([reader] if is_bad_token else self.subscribers, error)

    async def _follow(self, topic: Topic, reader: _Subscriber) -> None:
        def wake() -> None:
            for region in (region for region in self._regions if topic in region.follows):
                self._stale[region].fire()

        try:
            async for _ in topic(reader.page_request):
                wake()
        except Failure as failure:
            if failure.status == "UNAUTHENTICATED":
                raise
        finally:
            wake()
        await sleep(self._clock, _RETRY_SECONDS)

    async def _refresh(self, region: LiveRegion, reader: _Subscriber) -> None:
        stale, joining, joined = self._stale[region].next(), self._joining.next(), self._joined
        slots, problem = await region.render(reader.page_request)
        if reader not in self.subscribers:
            return  # Its token may have been revoked, and a region leaves out some failed reads.
        self._latest[region.slots[0]] = _Rendering(region.slots[0], slots, problem, joined)
        self._changed.fire()
        await self._clock.wait(joining, region.min_interval_seconds)
        await self._clock.wait(stale, _RETRY_SECONDS if problem else _REFRESH_SECONDS)
