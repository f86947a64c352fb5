"""The gRPC servicer for reviews, diffs, merges and pull requests."""

from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1.preview_pb2 import PREVIEW_STATE_STOPPING
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceServicer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change import following, previews
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.merges import intake, sending_back
from shiftboss_scheduler.operations import diffs, rewinds
from shiftboss_scheduler.operations.agent_reviews import request_review
from shiftboss_scheduler.operations.controls import Controls, Verb
from shiftboss_scheduler.operations.merges import Merges, page_of_merges
from shiftboss_scheduler.operations.review_lists import compare_attempts, page_of_reviews, review_of
from shiftboss_scheduler.operations.review_summary import start_review, summary_of
from shiftboss_scheduler.operations.reviews import Reviews

_STOP_PREVIEW = Verb(previews.stop, lambda task: task.preview.state == PREVIEW_STATE_STOPPING, 15)


class ReviewsServicer(ReviewServiceServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._reviews = Reviews(dispatcher)
        self._merges = Merges(dispatcher)
        self._controls = Controls(dispatcher)

    async def ListReviews(
        self, request: pb.ListReviewsRequest, context: Context
    ) -> pb.ListReviewsResponse:
        return await self._dispatcher.read(lambda tx: page_of_reviews(tx, request))

    async def GetReview(self, request: pb.GetReviewRequest, context: Context) -> pb.Review:
        return await self._dispatcher.read(lambda tx: review_of(tx, request.id))

    async def GetReviewSummary(
        self, request: pb.GetReviewSummaryRequest, context: Context
    ) -> pb.ReviewSummary:
        return await self._dispatcher.read(lambda tx: summary_of(tx, request))

    async def StartReview(
        self, request: pb.StartReviewRequest, context: Context
    ) -> pb.ReviewSummary:
        await self._dispatcher.change(start_review)
        return await self.GetReviewSummary(pb.GetReviewSummaryRequest(), context)

    async def CompareAttempts(
        self, request: pb.CompareAttemptsRequest, context: Context
    ) -> pb.CompareAttemptsResponse:
        return await self._dispatcher.read(lambda tx: compare_attempts(tx, request.id))

    async def RefreshReviews(
        self, request: pb.RefreshReviewsRequest, context: Context
    ) -> pb.RefreshReviewsResponse:
        return pb.RefreshReviewsResponse(problems=await self._reviews.refresh())

    async def GetDiff(self, request: pb.GetDiffRequest, context: Context) -> pb.TaskDiff:
        return await diffs.diff(self._dispatcher, request)

    async def ListTurns(
        self, request: pb.ListTurnsRequest, context: Context
    ) -> pb.ListTurnsResponse:
        return await self._dispatcher.read(lambda tx: rewinds.page_of_turns(tx, request))

    async def RewindTask(
        self, request: pb.RewindTaskRequest, context: Context
    ) -> pb.RewindTaskResponse:
        return await rewinds.rewind(self._dispatcher, request)

    async def MergeTask(self, request: pb.MergeTaskRequest, context: Context) -> Task:
        return await self._merges.merge(request)

    async def BatchMergeTasks(
        self, request: pb.BatchMergeTasksRequest, context: Context
    ) -> pb.BatchMergeTasksResponse:
        return pb.BatchMergeTasksResponse(outcomes=await self._merges.enqueue(request))

    async def RevertTask(self, request: pb.RevertTaskRequest, context: Context) -> Task:
        return await self._merges.revert(request)

    async def CancelMerge(self, request: pb.CancelMergeRequest, context: Context) -> Task:
        return await self._controls.change(request.id, lambda tx: intake.cancel(tx, request.id))

    async def ListMerges(
        self, request: pb.ListMergesRequest, context: Context
    ) -> pb.ListMergesResponse:
        return await self._dispatcher.read(lambda tx: page_of_merges(tx, request))

    async def SendBackTask(self, request: pb.SendBackTaskRequest, context: Context) -> Task:
        return await self._controls.change(
            request.id, lambda tx: sending_back.on_request(tx, request), revives=True
        )

    async def StartPreview(self, request: pb.StartPreviewRequest, context: Context) -> Task:
        return await self._controls.one(request.id, Verb(previews.start))

    async def StopPreview(self, request: pb.StopPreviewRequest, context: Context) -> Task:
        return await self._controls.one(request.id, _STOP_PREVIEW)

    async def RequestReview(self, request: pb.RequestReviewRequest, context: Context) -> Task:
        return await request_review(self._dispatcher, request)

    async def IncludeFiles(self, request: pb.IncludeFilesRequest, context: Context) -> Task:
        return await self._reviews.include_files(request.id, request.paths)

    async def OpenPullRequest(self, request: pb.OpenPullRequestRequest, context: Context) -> Task:
        follow = request.follow if request.HasField("follow") else None
        return await self._reviews.open_pull_request(request.id, follow)

    async def StopFollowing(self, request: pb.StopFollowingRequest, context: Context) -> Task:
        return await self._controls.change(request.id, lambda tx: following.stop(tx, request.id))
