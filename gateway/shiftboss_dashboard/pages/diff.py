"""A task's diff, file by file."""

from markupsafe import Markup
from starlette.responses import Response

from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss.scheduler.v1.work_pb2 import SplitFile
from shiftboss_common.git.diff_parser import FileDiff, parse_files
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import task
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.rendering import diffs
from shiftboss_dashboard.rendering.threads import render_in_thread
from shiftboss_gateway.failures import Failure

_SECONDS_BETWEEN_DIFFS = 2


async def show(page_request: PageRequest) -> Response:
    context = {} if page_request.wants_events else {"task": await task.get_task(page_request)}
    return await live_page(page_request, "diff", _REGIONS, context)


async def _diff(page_request: PageRequest) -> Context:
    request = GetDiffRequest(id=page_request.id, page_token=page_request.param("page"))
    # Read first: if the task has ended, the diff then holds all of its work.
    shown = await task.get_task(page_request)
    try:
        diff = await page_request.services.reviews.GetDiff(request)
    except Failure as failure:
        if failure.status != "FAILED_PRECONDITION":
            raise
        return {"task": shown, "diff": TaskDiff(), "files": [], "reason": str(failure)}
    files = await render_in_thread(_render_files, diff)
    return {"task": shown, "diff": diff, "files": files, "reason": ""}


def _render_files(page: TaskDiff) -> list[tuple[FileDiff, list[str], Markup]]:
    if not page.HasField("split_file"):
        files = parse_files([page.patch])
        return [(file, diffs.remarks(file), diffs.file_to_html(file)) for file in files]
    split = page.split_file
    [file] = parse_files([_lead_in(split) if split.part > 1 else "", page.patch])
    file.added_lines, file.removed_lines = split.added_lines, split.removed_lines
    remarks = [*diffs.remarks(file), f"part {split.part} of {split.part_count}"]
    if split.line_prefix:
        remarks.append("starts in the middle of a line")
    return [(file, remarks, diffs.file_to_html(file))]


def _lead_in(split: SplitFile) -> str:
    """Return the text that makes a later page of a file a diff by itself."""
    prefix = split.line_prefix
    old, new = split.old_line - (prefix in (" ", "-")), split.new_line - (prefix in (" ", "+"))
    return f"{split.header}@@ -{old} +{new} @@\n{prefix}"


_REGIONS = (
    Region(("task-head",), task.load, (task.this_task,)),
    Region(("files",), _diff, (task.this_task,), _SECONDS_BETWEEN_DIFFS),
)
