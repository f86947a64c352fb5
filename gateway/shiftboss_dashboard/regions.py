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
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.pushing import Events, Push
from shiftboss_dashboard.rendering.threads import draw_aside
from shiftboss_gateway.failures import Failure

Topic = Callable[[Visit], AsyncIterable[object]]

_RETRY_SECONDS = 1
_REDRAW_SECONDS = 10  # Also refresh periodically, for data with no stream, such as settings.
_OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED")


def tasks(visit: Visit) -> AsyncIterable[object]:
    return visit.services.scheduler.WatchTasks(WatchTasksRequest())


def readings(visit: Visit) -> AsyncIterable[object]:
    """Watch load readings. Regions with wait reasons follow this, since those quote the load."""
    return visit.services.load.WatchReadings(WatchReadingsRequest())


def desktops(visit: Visit) -> AsyncIterable[object]:
    return visit.services.desktops.WatchDesktops(WatchDesktopsRequest())


@dataclass(frozen=True)
class Region:
    """A part of a page that is loaded and rendered again when a stream in `follows` has an event.

    Each slot is the id of an element, and has a template of the same name in `slots/`.
    """

    slots: tuple[str, ...]
    load: Callable[[Visit], Awaitable[Context]]
    follows: tuple[Topic, ...]
    pace_seconds: float = 0.4

    async def draw(self, visit: Visit) -> tuple[dict[str, str], str]:
        """Return each slot's HTML and "", or, if a service is down, no slots and the error."""
        try:
            context = await self.load(visit)
        except Failure as failure:
            if failure.status not in _OUTAGES:
                raise
            return {}, str(failure)
        return await draw_aside(self._slots, visit, context), ""

    def _slots(self, visit: Visit, context: Context) -> dict[str, str]:
        return {slot: visit.render(f"slots/{slot}.html", context) for slot in self.slots}


async def live_page(
    visit: Visit, template: str, regions: Sequence[Region], context: Context | None = None
) -> Response:
    """Return the page, or a stream of its regions' updates if the request asks for events."""
    if visit.wants_events:
        return _changes(visit, regions)
    drawn = await asyncio.gather(*(region.draw(visit) for region in regions))
    slots = {slot: Markup(html) for found, _ in drawn for slot, html in found.items()}
    problems = sorted({problem for _, problem in drawn if problem})
    return visit.page(
        template, {**(context or {}), "slots": slots, "problems": problems, "live": True}
    )


def _changes(visit: Visit, regions: Sequence[Region]) -> Events:
    signals = {region: Signal() for region in regions}

    async def follow(topic: Topic, push: Push) -> None:
        def wake() -> None:
            for region in (region for region in regions if topic in region.follows):
                signals[region].fire()

        while True:
            try:
                async for _ in topic(visit):
                    wake()
            except Failure as failure:
                if failure.status == "UNAUTHENTICATED":
                    raise
            wake()
            await sleep(visit.front.clock, _RETRY_SECONDS)

    async def redraw(region: Region, push: Push) -> None:
        shown: dict[str, str] = {}
        told = None
        while True:
            woken = signals[region].next()
            slots, problem = await region.draw(visit)
            changed = {slot: html for slot, html in slots.items() if shown.get(slot) != html}
            if changed or problem != told:
                await push({"region": region.slots[0], "slots": changed, "problem": problem})
            shown, told = shown | changed, problem
            await sleep(visit.front.clock, region.pace_seconds)
            await visit.front.clock.wait(woken, _RETRY_SECONDS if problem else _REDRAW_SECONDS)

    topics = {topic for region in regions for topic in region.follows}
    return Events(
        visit.front,
        *(partial(follow, topic) for topic in topics),
        *(partial(redraw, region) for region in regions),
    )
