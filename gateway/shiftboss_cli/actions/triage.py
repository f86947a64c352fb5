"""Reads the reviews, after bringing them up to date."""

from collections.abc import Sequence

import grpc

from shiftboss.scheduler.v1.review_pb2 import (
    GetReviewRequest,
    GetReviewSummaryRequest,
    ListReviewsRequest,
    RefreshReviewsRequest,
    Review,
    ReviewSummary,
    StartReviewRequest,
)
from shiftboss_cli.actions.selection import filters_of
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.text.plain import counted, one_line

_PROBLEMS_SHOWN = 3


def request_for(client: Client, workspace: str | None, project: str | None) -> ListReviewsRequest:
    filters = filters_of(client, (), agent=None, workspace=workspace, project=project)
    return ListReviewsRequest(workspace=filters.workspace, project=filters.project)


def list_reviews(client: Client, request: ListReviewsRequest) -> list[Review]:
    return [one for page in pages(client.reviews.ListReviews, request) for one in page.reviews]


def get_review(client: Client, id: str) -> Review:
    return client.reviews.GetReview(GetReviewRequest(id=id))


def refresh(client: Client) -> Sequence[str]:
    """Look for merges made elsewhere and for new conflicts. Return what could not be looked at."""
    try:
        return client.reviews.RefreshReviews(RefreshReviewsRequest()).problems
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.PERMISSION_DENIED:
            raise
        return ()  # A viewer cannot refresh, and sees the last known state.


def report_problems(problems: Sequence[str]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        remark(f"This may be out of date: {one_line(problem, 300)}")
    if problems[_PROBLEMS_SHOWN:]:
        remark(f"And {counted(len(problems) - _PROBLEMS_SHOWN, 'more problem')}.")


def read_summary(client: Client, listed: ListReviewsRequest) -> ReviewSummary:
    """Return the summary. An owner's look at all the reviews counts as the last review."""
    if not (listed.workspace or listed.project):
        try:
            return client.reviews.StartReview(StartReviewRequest())
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.PERMISSION_DENIED:
                raise
    request = GetReviewSummaryRequest(workspace=listed.workspace, project=listed.project)
    return client.reviews.GetReviewSummary(request)
