"""Several attempts at one prompt, side by side, and the diff between two of them."""

from markupsafe import Markup
from starlette.responses import Response

from shiftboss.scheduler.v1.review_pb2 import CompareAttemptsRequest, Review
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import agents, diff
from shiftboss_dashboard.regions import Region, live_page


async def show(page_request: PageRequest) -> Response:
    if page_request.wants_events:
        return await live_page(page_request, "compare", _REGIONS)
    tasks = {review.task.id: review.task for review in await _attempts(page_request)}
    others = [id for id, task in tasks.items() if task.branch and id != page_request.id]
    against = page_request.param("against") or next(iter(others), "")
    page = diff.DiffPage(problem="No other attempt has begun.")
    if against:
        page = await diff.read(page_request, against=against)
    empty = "These two attempts made the same changes."
    files = await diff.to_html(
        page_request, page, seen=None, empty=empty, query={"against": against}
    )
    context = {"tasks": tasks, "against": against, "page": page, "files": Markup(files)}
    return await live_page(page_request, "compare", _REGIONS, context)


async def _attempts(page_request: PageRequest) -> list[Review]:
    request = CompareAttemptsRequest(id=page_request.id)
    return list((await page_request.services.reviews.CompareAttempts(request)).reviews)


async def _load(page_request: PageRequest) -> Context:
    reviewers = await agents.installed(page_request)
    return {"reviews": await _attempts(page_request), "reviewers": reviewers}


_REGIONS = (Region(("attempts",), _load, (regions.tasks,), 1),)
