"""The paginated list of tasks."""

import re

from starlette.responses import Response

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.review_pb2 import ListReviewsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import suggestion
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import remedies
from shiftboss_dashboard.regions import Region, live_page

FILTERS: dict[str, list[task_pb2.TaskState.ValueType]] = {
    "all": [],
    "asking": [task_pb2.TASK_STATE_NEEDS_INPUT, task_pb2.TASK_STATE_PAUSED],
    "stuck": [task_pb2.TASK_STATE_QUEUED],
    "running": [*UNDER_WAY],
    "queued": [task_pb2.TASK_STATE_QUEUED],
    "paused": [task_pb2.TASK_STATE_PAUSED],
    "review": [],
    "succeeded": [task_pb2.TASK_STATE_SUCCEEDED],
    "failed": [task_pb2.TASK_STATE_FAILED],
    "cancelled": [task_pb2.TASK_STATE_CANCELLED],
}
_NEED_A_PERSON = ("asking", "stuck")
_ROWS = 50


async def show(page_request: PageRequest) -> Response:
    shown = _filter(page_request)
    return await live_page(page_request, "tasks", _REGIONS, {"filters": FILTERS, "shown": shown})


def _filter(page_request: PageRequest) -> str:
    if (name := page_request.param("show") or "all") not in FILTERS:
        raise InvalidArgument(f"There is no such list of tasks; {suggestion(name, FILTERS)}")
    return name


async def _list(page_request: PageRequest) -> Context:
    shown, token = _filter(page_request), page_request.param("page")
    if shown == "review":
        asked = ListReviewsRequest(page_size=_ROWS, page_token=token)
        return {"shown": shown, "page": await page_request.services.reviews.ListReviews(asked)}
    request = ListTasksRequest(
        states=FILTERS[shown],
        page_size=_ROWS,
        show_archived=bool(page_request.param("archived")),
        needs_person=shown in _NEED_A_PERSON,
    )
    if shown == "queued":
        page = await _queue(page_request, request, token)
    else:
        request.page_token, request.newest_first = token, True
        page = await page_request.services.scheduler.ListTasks(request)
    return {"shown": shown, "page": page, "remedies": await remedies.load(page_request, page.tasks)}


async def _queue(
    page_request: PageRequest, request: ListTasksRequest, token: str
) -> ListTasksResponse:
    """Return a page of the queue in starting order. Its token is the number of tasks ahead."""
    if not re.fullmatch("[0-9]{0,9}", token):
        raise InvalidArgument("There is no such page of the queue; start again from the first.")
    request.by_rank, request.skip = True, int(token or 0)
    page = await page_request.services.scheduler.ListTasks(request)
    if page.tasks and (end := request.skip + len(page.tasks)) < page.total_size:
        page.next_page_token = str(end)
    return page


_REGIONS = (
    Region(("task-list",), _list, (regions.tasks, regions.readings), min_interval_seconds=1),
)
