"""Reads the page of a task's diff that an address asks for."""

from dataclasses import dataclass, field

from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.regions import OUTAGES
from shiftboss_dashboard.rendering import diff_files
from shiftboss_dashboard.rendering.threads import render_in_thread
from shiftboss_gateway.failures import Failure

_MAX_PAGES_SEARCHED = 50


@dataclass(frozen=True)
class DiffPage:
    diff: TaskDiff = field(default_factory=TaskDiff)
    is_first: bool = True
    problem: str = ""  # Why there is no diff.
    is_outage: bool = False


async def read(page_request: PageRequest, *, since: str = "", against: str = "") -> DiffPage:
    request = GetDiffRequest(
        id=page_request.id,
        page_token=page_request.param("page"),
        since_commit=since,
        against_task=against,
    )
    try:
        diff = await page_request.services.reviews.GetDiff(request)
        later = await _later_page_with_line(page_request, request, diff)
    except Failure as failure:
        if failure.status not in ("FAILED_PRECONDITION", *OUTAGES):
            raise
        return DiffPage(problem=str(failure), is_outage=failure.status in OUTAGES)
    return DiffPage(later or diff, is_first=not (later or request.page_token))


async def _later_page_with_line(
    page_request: PageRequest, first: GetDiffRequest, diff: TaskDiff
) -> TaskDiff | None:
    """Return the page with the line that the address names, if that comes after `diff`."""
    path, line = page_request.param("file"), page_request.int_param("line")
    removed = bool(page_request.param("removed"))
    request = GetDiffRequest.FromString(first.SerializeToString())
    for turned in range(_MAX_PAGES_SEARCHED if path else 0):
        if await render_in_thread(diff_files.reaches, diff, path, line, removed):
            return diff if turned else None
        if not diff.next_page_token:
            break
        request.page_token = diff.next_page_token
        diff = await page_request.services.reviews.GetDiff(request)
    return None


async def to_html(page_request: PageRequest, page: DiffPage, **context: object) -> str:
    """Return the files and their tree."""

    def render() -> str:
        files = diff_files.render(page.diff)
        shown = {"page": page, "files": files, "tree": diff_files.tree(files)}
        return page_request.render("files.html", {**shown, **context})

    return await render_in_thread(render)
