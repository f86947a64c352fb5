"""Regions: the parts of a page that update live.

Regions are level-triggered: an event only wakes a region, which reads the current state and renders
again. So reconnecting needs no special case: the page receives every region again.
"""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from markupsafe import Markup
from starlette.responses import Response

from shiftboss.desktops.v1.desktops_pb2 import WatchDesktopsRequest
from shiftboss.load.v1.load_pb2 import WatchReadingsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import WatchTasksRequest
from shiftboss_common.clock import sleep
from shiftboss_common.loops import Signal
from shiftboss_dashboard.event_stream import EventStream, Push
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.rendering.threads import render_in_thread
from shiftboss_gateway.failures import Failure

Topic = Callable[[PageRequest], AsyncIterable[object]]

_RETRY_SECONDS = 1
_REFRESH_SECONDS = 10  # Also refresh periodically, for data with no stream, such as settings.
OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED")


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
    """

    slots: tuple[str, ...]
    load: Callable[[PageRequest], Awaitable[Context]]
    follows: tuple[Topic, ...]
    min_interval_seconds: float = 0.4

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
        return _changes(page_request, regions)
    rendered = await asyncio.gather(*(region.render(page_request) for region in regions))
    slots = {slot: Markup(html) for found, _ in rendered for slot, html in found.items()}
    problems = sorted({problem for _, problem in rendered if problem})
    return page_request.page(
        template, {**(context or {}), "slots": slots, "problems": problems, "live": True}
    )


def _changes(page_request: PageRequest, regions: Sequence[Region]) -> EventStream:
    signals = {region: Signal() for region in regions}

    async def follow(topic: Topic, push: Push) -> None:
        def wake() -> None:
            for region in (region for region in regions if topic in region.follows):
                signals[region].fire()

        while True:
            try:
                async for _ in topic(page_request):
                    wake()
            except Failure as failure:
                if failure.status == "UNAUTHENTICATED":
                    raise
            wake()
            await sleep(page_request.dependencies.clock, _RETRY_SECONDS)

    async def refresh(region: Region, push: Push) -> None:
        shown: dict[str, str] = {}
        sent_problem = None
        while True:
            woken = signals[region].next()
            slots, problem = await region.render(page_request)
            changed = {slot: html for slot, html in slots.items() if shown.get(slot) != html}
            if changed or problem != sent_problem:
                await push({"region": region.slots[0], "slots": changed, "problem": problem})
            shown, sent_problem = shown | changed, problem
            await sleep(page_request.dependencies.clock, region.min_interval_seconds)
            await page_request.dependencies.clock.wait(
                woken, _RETRY_SECONDS if problem else _REFRESH_SECONDS
            )

    topics = {topic for region in regions for topic in region.follows}
    return EventStream(
        page_request.dependencies,
        *(partial(follow, topic) for topic in topics),
        *(partial(refresh, region) for region in regions),
    )
