"""A task's turns, and what a rewind to one of them would do."""

from starlette.responses import Response

from shiftboss.scheduler.v1.review_pb2 import ListTurnsRequest, RewindTaskRequest
from shiftboss_common.contracts import rewinds
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import counted
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.pages.task import get_task
from shiftboss_dashboard.services import list_all
from shiftboss_gateway.failures import Failure

_REFUSALS = ("FAILED_PRECONDITION", "NOT_FOUND", "UNAVAILABLE", "ABORTED", "RESOURCE_EXHAUSTED")
_MAX_TURN = 1_000_000


async def show(page_request: PageRequest) -> Response:
    """The page takes no update, so that the rewind which is confirmed is the one that was read."""
    task, reviews = await get_task(page_request), page_request.services.reviews
    chosen, preview, problem = page_request.int_param("turn"), None, ""
    if chosen > _MAX_TURN:
        raise InvalidArgument(f"turn in the address must be at most {_MAX_TURN}.")
    if chosen and page_request.can_change:
        request = RewindTaskRequest(id=task.id, turn=chosen, validate_only=True)
        try:
            preview = await reviews.RewindTask(request)
        except Failure as failure:
            if failure.status not in _REFUSALS:
                raise
            problem = str(failure)
    turns = await list_all(reviews.ListTurns, ListTurnsRequest(task=task.id), "turns")
    context = {"task": task, "turns": turns, "preview": preview, "problem": problem}
    return page_request.page("turns", {**context, "rewinds": rewinds, "counted": counted})
