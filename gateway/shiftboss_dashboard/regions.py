"""Regions: the parts of a page that update live.

Regions are level-triggered: an event only wakes a region, which reads the current state and renders
again. So reconnecting needs no special case: the page receives every region again.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from markupsafe import Markup
from starlette.responses import Response

from shiftboss.desktops.v1.desktops_pb2 import WatchDesktopsRequest
from shiftboss.load.v1.load_pb2 import WatchReadingsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import WatchTasksRequest
from shiftboss_dashboard.event_stream import EventStream
from shiftboss_dashboard.feeds import Feeds, Topic
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.rendering.threads import render_in_thread
from shiftboss_gateway.failures import Failure

OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED")
_LOADS_AT_ONCE = 8
# By path, so that a page that waits for a slow machine holds up no other page.
_loads = WeakValueDictionary[str, asyncio.Semaphore]()


def tasks(page_request: PageRequest) -> AsyncIterable[object]:
    return page_request.services.scheduler.WatchTasks(WatchTasksRequest())


def readings(page_request: PageRequest) -> AsyncIterable[object]:
    """Watch load readings. Regions with wait reasons follow this, since those quote the load."""
    return page_request.services.load.WatchReadings(WatchReadingsRequest())


def desktops(page_request: PageRequest) -> AsyncIterable[object]:
    return page_request.services.desktops.WatchDesktops(WatchDesktopsRequest())


@dataclass(frozen=True)
class Region:
    """A part of a page that is loaded and rendered again when a stream in `follows` has an event.

    Each slot is the id of an element, and has a template of the same name in `slots/`.
    Browsers of one role share a page's renderings, unless a region is `personal`: it shows
    something of the caller's own token.
    """

    slots: tuple[str, ...]
    load: Callable[[PageRequest], Awaitable[Context]]
    follows: tuple[Topic, ...]
    min_interval_seconds: float = 0.4
    personal: bool = False

    async def render(self, page_request: PageRequest) -> tuple[dict[str, str], str]:
        """Return each slot's HTML and "", or, if a service is down, no slots and the error."""
        try:
            context = await self.load(page_request)
        except Failure as failure:
            if failure.status not in OUTAGES:
                raise
            return {}, str(failure)
        return await render_in_thread(self._slots, page_request, context), ""

    def _slots(self, page_request: PageRequest, context: Context) -> dict[str, str]:
        return {slot: page_request.render(f"slots/{slot}.html", context) for slot in self.slots}


async def live_page(
    page_request: PageRequest,
    template: str,
    regions: Sequence[Region],
    context: Context | None = None,
) -> Response:
    """Return the page, or a stream of its regions' updates if the request asks for events."""
    if page_request.wants_events:
        feeds: Feeds = page_request.http.app.state.feeds
        subscribe = partial(feeds.subscribe, page_request, regions)
        return EventStream(page_request.dependencies, subscribe)
    # Hundreds of loads at once would finish no sooner, and each holds a dozen calls' memory.
    async with _loads.setdefault(page_request.http.url.path, asyncio.Semaphore(_LOADS_AT_ONCE)):
        rendered = await asyncio.gather(*(region.render(page_request) for region in regions))
    slots = {slot: Markup(html) for found, _ in rendered for slot, html in found.items()}
    problems = sorted({problem for _, problem in rendered if problem})
    return page_request.page(
        template, {**(context or {}), "slots": slots, "problems": problems, "live": True}
    )
