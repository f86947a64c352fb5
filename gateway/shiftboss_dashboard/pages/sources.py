"""The list of sources, with the forms for a new one and for one issue, and one source's page."""

from starlette.responses import Response

from shiftboss.scheduler.v1 import source_pb2 as pb
from shiftboss_common.contracts.schedules import describe_options
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages.templates import projects_of
from shiftboss_dashboard.regions import Region, live_page


async def show_all(page_request: PageRequest) -> Response:
    has_forms = page_request.can_change and not page_request.wants_events
    context = await projects_of(page_request) if has_forms else {}
    return await live_page(page_request, "sources", _ALL, context)


async def show_one(page_request: PageRequest) -> Response:
    return await live_page(page_request, "source", _ONE, {"id": page_request.id})


async def _all(page_request: PageRequest) -> Context:
    listed = await page_request.services.sources.ListSources(pb.ListSourcesRequest())
    return {"sources": listed.sources}


async def _one(page_request: PageRequest) -> Context:
    service, id = page_request.services.sources, page_request.id
    source = await service.GetSource(pb.GetSourceRequest(id=id))
    request = pb.ListSourceIssuesRequest(id=id, page_token=page_request.param("page"))
    return {
        "source": source,
        "options": describe_options(source.task),
        "page": await service.ListSourceIssues(request),
    }


_ALL = (Region(("source-list",), _all, (regions.tasks,), min_interval_seconds=2),)
_ONE = (Region(("source-facts",), _one, (regions.tasks,), min_interval_seconds=2),)
