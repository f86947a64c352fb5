"""The list of schedules, with the form for a new one, and one schedule's page."""

from starlette.responses import Response

from shiftboss.scheduler.v1.schedules_pb2 import GetScheduleRequest, ListSchedulesRequest
from shiftboss_common.contracts import schedules as wording
from shiftboss_common.errors import NotFound
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import templates
from shiftboss_dashboard.regions import Region, live_page


async def show_all(page_request: PageRequest) -> Response:
    context = {}
    if page_request.can_change and not page_request.wants_events:
        context = {**await templates.projects_of(page_request), "template": None}
        if name := page_request.param("template"):
            found = await templates.of_project(page_request, context["project"])
            if not (template := next((one for one in found if one.id == name), None)):
                raise NotFound("There is no such template; choose one on the Templates page.")
            context["template"] = template
    return await live_page(page_request, "schedules", _ALL, context)


async def show_one(page_request: PageRequest) -> Response:
    context = {} if page_request.wants_events else await _one(page_request)
    return await live_page(page_request, "schedule", _ONE, context)


async def _all(page_request: PageRequest) -> Context:
    request = ListSchedulesRequest(page_token=page_request.param("page"))
    return {
        "page": await page_request.services.schedules.ListSchedules(request),
        "wording": wording,
    }


async def _one(page_request: PageRequest) -> Context:
    request = GetScheduleRequest(id=page_request.id)
    return {
        "schedule": await page_request.services.schedules.GetSchedule(request),
        "wording": wording,
    }


_ALL = (Region(("schedule-list",), _all, (regions.tasks,), min_interval_seconds=2),)
_ONE = (Region(("schedule-facts",), _one, (regions.tasks,), min_interval_seconds=1),)
