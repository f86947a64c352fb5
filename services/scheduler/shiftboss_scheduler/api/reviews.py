"""The gRPC servicer for reviews, diffs, merges and pull requests."""

from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceServicer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change.sending_back import send_back
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.controls import Controls
from shiftboss_scheduler.operations.reviews import Reviews, page_of_reviews


class ReviewsServicer(ReviewServiceServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._reviews = Reviews(dispatcher)
        self._controls = Controls(dispatcher)

    async def ListReviews(
        self, request: pb.ListReviewsRequest, context: Context
    ) -> pb.ListReviewsResponse:
        return await self._dispatcher.read(lambda tx: page_of_reviews(tx, request))

    async def RefreshReviews(
        self, request: pb.RefreshReviewsRequest, context: Context
    ) -> pb.RefreshReviewsResponse:
        return pb.RefreshReviewsResponse(problems=await self._reviews.refresh())

    async def GetDiff(self, request: pb.GetDiffRequest, context: Context) -> pb.TaskDiff:
        return await self._reviews.diff(request)

    async def MergeTask(self, request: pb.MergeTaskRequest, context: Context) -> Task:
        return await self._reviews.merge(request.id)

    async def SendBackTask(self, request: pb.SendBackTaskRequest, context: Context) -> Task:
        return await self._controls.change(
            request.id, lambda tx: send_back(tx, request, ACTOR_PERSON), revives=True
        )

    async def OpenPullRequest(self, request: pb.OpenPullRequestRequest, context: Context) -> Task:
        return await self._reviews.open_pull_request(request.id)
