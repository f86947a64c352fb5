"""The gRPC servicer for tasks."""

from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile, UploadFileRequest
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceServicer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change import approvals, attachments, follow_ups, questions
from shiftboss_scheduler.change.callers import current_actor
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations import controls, files, queries, selection
from shiftboss_scheduler.operations.deletion import Deleter
from shiftboss_scheduler.operations.intake import Intake
from shiftboss_scheduler.operations.restore_hold import RestoreHold
from shiftboss_scheduler.operations.reviews import Reviews


class TasksServicer(SchedulerServiceServicer):
    def __init__(self, dispatcher: Dispatcher, deleter: Deleter, hold: RestoreHold) -> None:
        self._deleter = deleter
        self._hold = hold
        self._dispatcher = dispatcher
        self._intake = Intake(dispatcher)
        self._controls = controls.Controls(dispatcher)
        self._reviews = Reviews(dispatcher)

    async def CreateTask(self, request: pb.CreateTaskRequest, context: Context) -> Task:
        return await self._intake.create(request.task, request.request_id)

    async def BatchCreateTasks(
        self, request: pb.BatchCreateTasksRequest, context: Context
    ) -> pb.BatchCreateTasksResponse:
        return await self._intake.create_batch(request)

    async def UpdateTask(self, request: pb.UpdateTaskRequest, context: Context) -> Task:
        return await self._intake.update(request)

    async def GetTask(self, request: pb.GetTaskRequest, context: Context) -> Task:
        return await self._dispatcher.read(lambda tx: queries.whole_task(tx, request.id))

    async def ListTasks(
        self, request: pb.ListTasksRequest, context: Context
    ) -> pb.ListTasksResponse:
        return await self._dispatcher.read(lambda tx: queries.page_of_tasks(tx, request))

    def WatchTasks(
        self, request: pb.WatchTasksRequest, context: Context
    ) -> AsyncIterator[pb.WatchTasksResponse]:
        return queries.watch(self._dispatcher.database, request)

    async def CancelTask(self, request: pb.CancelTaskRequest, context: Context) -> Task:
        return await self._controls.one(request.id, controls.cancel(current_actor()))

    async def RetryTask(self, request: pb.RetryTaskRequest, context: Context) -> Task:
        return await self._controls.retry(request)

    async def PauseTask(self, request: pb.PauseTaskRequest, context: Context) -> Task:
        return await self._controls.one(request.id, controls.pause(request, current_actor()))

    async def ResumeTask(self, request: pb.ResumeTaskRequest, context: Context) -> Task:
        return await self._controls.one(request.id, controls.resume(current_actor()))

    async def ReleaseQueue(
        self, request: pb.ReleaseQueueRequest, context: Context
    ) -> pb.ReleaseQueueResponse:
        if await self._hold.release():
            return pb.ReleaseQueueResponse(released=True, tokens=self._hold.tokens())
        return pb.ReleaseQueueResponse()

    async def SelectTasks(
        self, request: pb.SelectTasksRequest, context: Context
    ) -> pb.SelectTasksResponse:
        return await self._dispatcher.read(lambda tx: selection.select(tx, request))

    async def BatchControlTasks(
        self, request: pb.BatchControlTasksRequest, context: Context
    ) -> pb.BatchControlTasksResponse:
        return await self._controls.many(request, current_actor())

    async def MoveTask(self, request: pb.MoveTaskRequest, context: Context) -> Task:
        return await self._intake.move(request)

    async def ListPauses(
        self, request: pb.ListPausesRequest, context: Context
    ) -> pb.ListPausesResponse:
        return await self._dispatcher.read(lambda tx: queries.page_of_pauses(tx, request))

    async def ApproveTask(self, request: pb.ApproveTaskRequest, context: Context) -> Task:
        actor = current_actor()
        return await self._controls.change(
            request.id, lambda tx: questions.approve_or_answer(tx, request, actor)
        )

    async def DenyTask(self, request: pb.DenyTaskRequest, context: Context) -> Task:
        return await self._controls.change(request.id, lambda tx: approvals.deny(tx, request))

    async def SendMessage(self, request: pb.SendMessageRequest, context: Context) -> Task:
        return await self._controls.send(request, current_actor())

    async def UploadFile(self, request: UploadFileRequest, context: Context) -> AttachedFile:
        return await files.upload(self._dispatcher, request)

    async def SendMessageNow(self, request: pb.SendMessageNowRequest, context: Context) -> Task:
        return await self._controls.change(
            request.task, lambda tx: follow_ups.send_now(tx, request)
        )

    async def ListMessages(
        self, request: pb.ListMessagesRequest, context: Context
    ) -> pb.ListMessagesResponse:
        return await self._dispatcher.read(lambda tx: queries.page_of_messages(tx, request))

    async def DeleteMessage(self, request: pb.DeleteMessageRequest, context: Context) -> Empty:
        await self._dispatcher.change(once(lambda tx: follow_ups.take_back(tx, request)))
        return Empty()

    async def AttachTask(self, request: pb.AttachTaskRequest, context: Context) -> Task:
        return await self._controls.attach(request)

    async def DetachTask(self, request: pb.DetachTaskRequest, context: Context) -> Task:
        return await self._controls.change(request.id, lambda tx: attachments.detach(tx, request))

    async def ArchiveTask(self, request: pb.ArchiveTaskRequest, context: Context) -> Task:
        return await self._controls.one(request.id, controls.ARCHIVE)

    async def UnarchiveTask(self, request: pb.UnarchiveTaskRequest, context: Context) -> Task:
        task = await self._controls.one(request.id, controls.UNARCHIVE)
        return await self._reviews.restore_worktree(task)

    async def DeleteTask(self, request: pb.DeleteTaskRequest, context: Context) -> Empty:
        await self._deleter.delete(request.id)
        return Empty()

    async def GetTaskDeletion(
        self, request: pb.GetTaskDeletionRequest, context: Context
    ) -> pb.TaskDeletion:
        return await self._deleter.describe(request.id)
