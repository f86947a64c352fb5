"""The list of reviews, under the summary of what has happened since the last one."""

from starlette.responses import Response

from shiftboss.scheduler.v1 import review_pb2
from shiftboss.scheduler.v1.review_pb2 import GetReviewSummaryRequest, ListReviewsRequest, Review
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.regions import Region, live_page

_MAX_REVIEWS = 500
_TO_DECIDE = (review_pb2.REVIEW_GROUP_NEEDS_A_LOOK, review_pb2.REVIEW_GROUP_READY)


async def show(page_request: PageRequest) -> Response:
    return await live_page(page_request, "reviews", _REGIONS)


async def to_decide(page_request: PageRequest) -> list[str]:
    """Return the ids of the tasks that a person can decide on, in the order of the list."""
    reviews = await _oldest(page_request)
    return [review.task.id for group in _TO_DECIDE for review in reviews if review.group == group]


async def _oldest(page_request: PageRequest) -> list[Review]:
    reviews: list[Review] = []
    request = ListReviewsRequest()
    while len(reviews) < _MAX_REVIEWS:
        request.page_size = _MAX_REVIEWS - len(reviews)
        page = await page_request.services.reviews.ListReviews(request)
        reviews += page.reviews
        request.page_token = page.next_page_token
        if not request.page_token:
            break
    return reviews


async def _load(page_request: PageRequest) -> Context:
    summary = await page_request.services.reviews.GetReviewSummary(GetReviewSummaryRequest())
    reviews = await _oldest(page_request)

    def of(group: review_pb2.ReviewGroup.ValueType) -> list[Review]:
        return [review for review in reviews if review.group == group]

    return {
        "summary": summary,
        "to_look_at": of(review_pb2.REVIEW_GROUP_NEEDS_A_LOOK),
        "ready": of(review_pb2.REVIEW_GROUP_READY),
        "in_progress": of(review_pb2.REVIEW_GROUP_IN_PROGRESS),
        "conflicting": [one for one in reviews if one.ready_once_mended and not one.ready],
        "cut_at": _MAX_REVIEWS if len(reviews) == _MAX_REVIEWS else 0,
    }


_REGIONS = (Region(("review-list", "merge-ready"), _load, (regions.tasks,), 1),)
