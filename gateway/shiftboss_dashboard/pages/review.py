"""One task's review: its flags, check, findings and diff, and the decision on it.

A finished task's diff is drawn once, so that it never changes under its reader, and a merge names
its commit. The rest of the page is live, and says when the work has moved on.
"""

import asyncio
from dataclasses import asdict, dataclass
from functools import partial

from markupsafe import Markup
from starlette.responses import Response

from shiftboss.scheduler.v1.comments_pb2 import GetSeenRequest, ListCommentsRequest, Seen
from shiftboss.scheduler.v1.review_pb2 import GetReviewRequest, Review
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_dashboard import regions
from shiftboss_dashboard.formatting import address, has_ended
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import agents, diff, reviews
from shiftboss_dashboard.pages import task as task_page
from shiftboss_dashboard.pages.diff import DiffPage
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import list_all

_SLOTS = ("review-report", "review-bar", "merge-choices", "comment-list")
_SECONDS_BETWEEN_DIFFS = 2


@dataclass(frozen=True)
class Shown:
    """The work that the page's diff shows. The page's stream gets it in its address."""

    commit: str  # Empty if the diff cannot be merged from this page.
    head: str
    run_count: int
    follows: bool  # Whether the diff is live, as it is while the task has not ended.

    def is_outdated(self, task: Task) -> bool:
        if self.follows:
            return has_ended(task)
        moved = task.changes.head_commit not in (self.head, self.commit)
        return moved or task.run_count != self.run_count or not has_ended(task)


async def show(page_request: PageRequest) -> Response:
    if page_request.wants_events:
        param = page_request.param
        run_count = page_request.int_param("run_count")
        shown = Shown(param("commit"), param("head"), run_count, bool(param("follows")))
        live_diff = [_LIVE_DIFF] if shown.follows else []
        return await live_page(page_request, "review", [*_regions(shown), *live_diff])
    # Read first: if the task has ended, the diff then holds all of its work.
    task, seen = await task_page.get_task(page_request), await _seen(page_request)
    (page, since), order = await asyncio.gather(
        _choose_diff(page_request, task, seen), reviews.to_decide(page_request)
    )
    follows = page.is_outage or not has_ended(task)
    commit = page.diff.commit if page.is_first and not follows else ""
    shown = Shown(commit, task.changes.head_commit, task.run_count, follows)
    # Later pages do not name their commit, so the link to each carries it.
    read_commit = page.diff.commit or page_request.param("of")
    stream = asdict(shown) | {"page": page_request.param("page"), "since": since}
    context = {
        "task": task,
        "page": page,
        "shown": shown,
        "since": since,
        "read_commit": read_commit,
        "last_look": since or _last_look(seen, read_commit),
        "files": Markup(await _to_html(page_request, task, page, seen, since, read_commit)),
        "stream_address": address(f"/tasks/{task.id}/diff", **stream),
        **_neighbours(task, page, order),
    }
    return await live_page(page_request, "review", _regions(shown), context)


async def _seen(page_request: PageRequest) -> Seen:
    return await page_request.services.comments.GetSeen(GetSeenRequest(task=page_request.id))


def _last_look(seen: Seen, commit: str) -> str:
    return seen.previous_commit if seen.commit == commit else seen.commit


async def _choose_diff(page_request: PageRequest, task: Task, seen: Seen) -> tuple[DiffPage, str]:
    """Return the diff to show, and the commit since which it counts, if it is not the whole."""
    if since := page_request.param("since"):
        return await diff.read(page_request, since=since), since
    whole = await diff.read(page_request)
    is_chosen = any(map(page_request.param, ("whole", "page", "file")))
    if is_chosen or whole.problem or not has_ended(task) or seen.commit in ("", whole.diff.commit):
        return whole, ""
    new = await diff.read(page_request, since=seen.commit)
    return (new, seen.commit) if new.diff.patch else (whole, "")


async def _to_html(
    page_request: PageRequest, task: Task, page: DiffPage, seen: Seen, since: str, commit: str
) -> str:
    empty = "The task has changed no file. Its conversation may say why."
    if since:
        empty = "The task has changed nothing since your last look."
    elif page.diff.changes.kept_folder:
        empty = "The task wrote only files that are not committed."
    query = {"since": since, "of": commit}
    return await diff.to_html(page_request, page, seen=seen.files, empty=empty, query=query)


def _neighbours(task: Task, page: DiffPage, order: list[str]) -> Context:
    place = order.index(task.id) + 1 if task.id in order else 0
    # A merge settles these too.
    settled = {*page.diff.predecessors.tasks, *task.attempts.tasks}

    def first_of(ids: list[str]) -> str:
        return f"/tasks/{ids[0]}/diff" if ids else "/review"

    return {
        "place": place,
        "place_count": len(order),
        "previous": first_of(order[: max(place - 1, 0)][::-1]),
        "next": first_of(order[place:]),
        "next_after_merge": first_of([id for id in order[place:] if id not in settled]),
    }


def _regions(shown: Shown) -> list[Region]:
    return [
        Region(("task-head",), task_page.load, (task_page.this_task,)),
        Region(_SLOTS, partial(_load, shown), (regions.tasks,), 1),
    ]


async def _load(shown: Shown, page_request: PageRequest) -> Context:
    services, task = page_request.services, await task_page.get_task(page_request)
    review = Review(task=task)
    if task.branch:
        review = await services.reviews.GetReview(GetReviewRequest(id=task.id))
    request = ListCommentsRequest(task=task.id)
    return {
        "task": review.task,
        "review": review,
        "shown": shown,
        "outdated": shown.is_outdated(review.task),
        "comments": await list_all(services.comments.ListComments, request, "comments"),
        "reviewers": await agents.installed(page_request),
    }


async def _load_diff(page_request: PageRequest) -> Context:
    task, seen = await task_page.get_task(page_request), await _seen(page_request)
    since = page_request.param("since")
    page = await diff.read(page_request, since=since)
    return {"files": Markup(await _to_html(page_request, task, page, seen, since, ""))}


_LIVE_DIFF = Region(("diff",), _load_diff, (task_page.this_task,), _SECONDS_BETWEEN_DIFFS)
