"""The gRPC servicer for comments on a diff, and for what has been seen of it."""

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import comments_pb2 as pb
from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceServicer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change import comments, seen
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.controls import Controls


class CommentsServicer(CommentServiceServicer):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._controls = Controls(dispatcher)

    async def CreateComment(self, request: pb.CreateCommentRequest, context: Context) -> pb.Comment:
        return await self._dispatcher.change(lambda tx: comments.create(tx, request))

    async def ListComments(
        self, request: pb.ListCommentsRequest, context: Context
    ) -> pb.ListCommentsResponse:
        return await self._dispatcher.read(lambda tx: comments.page(tx, request))

    async def UpdateComment(self, request: pb.UpdateCommentRequest, context: Context) -> pb.Comment:
        return await self._dispatcher.change(lambda tx: comments.update(tx, request))

    async def DeleteComment(self, request: pb.DeleteCommentRequest, context: Context) -> Empty:
        await self._dispatcher.change(once(lambda tx: comments.delete(tx, request)))
        return Empty()

    async def SendComments(self, request: pb.SendCommentsRequest, context: Context) -> Task:
        return await self._controls.change(
            request.task, lambda tx: comments.send(tx, request), revives=True
        )

    async def GetSeen(self, request: pb.GetSeenRequest, context: Context) -> pb.Seen:
        return await self._dispatcher.read(lambda tx: seen.get(tx, request.task))

    async def MarkSeen(self, request: pb.MarkSeenRequest, context: Context) -> pb.Seen:
        return await self._dispatcher.change(lambda tx: seen.mark(tx, request))
