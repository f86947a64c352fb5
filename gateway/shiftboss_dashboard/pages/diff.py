"""A task's diff, file by file."""

from starlette.responses import Response

from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.pages import task
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.rendering import diffs
from shiftboss_dashboard.rendering.threads import draw_aside
from shiftboss_gateway.failures import Failure

_SECONDS_BETWEEN_DIFFS = 2


async def show(visit: Visit) -> Response:
    context = {} if visit.wants_events else {"task": await task.get_task(visit)}
    return await live_page(visit, "diff", _REGIONS, context)


async def _diff(visit: Visit) -> Context:
    request = GetDiffRequest(id=visit.id, page_token=visit.text("page"))
    try:
        diff = await visit.services.reviews.GetDiff(request)
    except Failure as failure:
        if failure.status != "FAILED_PRECONDITION":
            raise
        return {"files": [], "next_page": "", "reason": str(failure)}
    files = await draw_aside(
        lambda: [(file, diffs.to_html(file.hunks, file.path)) for file in diffs.by_file(diff.patch)]
    )
    return {"files": files, "next_page": diff.next_page_token, "reason": ""}


_REGIONS = (
    Region(("task-head",), task.load, (task.this_task,)),
    Region(("files",), _diff, (task.this_task,), _SECONDS_BETWEEN_DIFFS),
)
