"""The parts of a page that keep themselves up to date.

An event only wakes a region, which then reads the present state and is drawn anew. So a page that
was cut off needs no special path: it gets every region again.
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
_REDRAW_SECONDS = 10  # For what has no stream, such as settings.
_OUTAGES = ("UNAVAILABLE", "DEADLINE_EXCEEDED")


def tasks(visit: Visit) -> AsyncIterable[object]:
    return visit.services.scheduler.WatchTasks(WatchTasksRequest())


def readings(visit: Visit) -> AsyncIterable[object]:
    """Wait reasons hold a machine's figures, so their regions follow this too."""
    return visit.services.load.WatchReadings(WatchReadingsRequest())


def desktops(visit: Visit) -> AsyncIterable[object]:
    return visit.services.desktops.WatchDesktops(WatchDesktopsRequest())


@dataclass(frozen=True)
class Region:
    """Each slot is an element's id, and has a template of that name in `slots/`."""

    slots: tuple[str, ...]
    load: Callable[[Visit], Awaitable[Context]]
    follows: tuple[Topic, ...]
    pace_seconds: float = 0.4

    async def draw(self, visit: Visit) -> tuple[dict[str, str], str]:
        """Return the slots, or none and the reason if a service is down."""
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
    """Return the page, or to a request for events the changes of its regions."""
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
