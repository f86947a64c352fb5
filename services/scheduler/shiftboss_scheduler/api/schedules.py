"""The gRPC servicer for schedules."""

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceServicer
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.sources.schedules.editing import Render, Schedules
from shiftboss_scheduler.sources.schedules.queueing import run_now


class SchedulesServicer(ScheduleServiceServicer):
    def __init__(self, dispatcher: Dispatcher, render: Render) -> None:
        self._dispatcher = dispatcher
        self._schedules = Schedules(dispatcher, render)

    async def CreateSchedule(self, request: pb.CreateScheduleRequest, context: Context) -> Schedule:
        return await self._schedules.create(request)

    async def GetSchedule(self, request: pb.GetScheduleRequest, context: Context) -> Schedule:
        return await self._schedules.get(request.id)

    async def ListSchedules(
        self, request: pb.ListSchedulesRequest, context: Context
    ) -> pb.ListSchedulesResponse:
        return await self._schedules.page(request)

    async def UpdateSchedule(self, request: pb.UpdateScheduleRequest, context: Context) -> Schedule:
        return await self._schedules.update(request)

    async def DeleteSchedule(self, request: pb.DeleteScheduleRequest, context: Context) -> Empty:
        await self._schedules.delete(request.id)
        return Empty()

    async def RunSchedule(
        self, request: pb.RunScheduleRequest, context: Context
    ) -> pb.RunScheduleResponse:
        return pb.RunScheduleResponse(tasks=await run_now(self._dispatcher, request))

    async def PauseSchedule(self, request: pb.PauseScheduleRequest, context: Context) -> Schedule:
        return await self._schedules.pause(request.id)

    async def ResumeSchedule(self, request: pb.ResumeScheduleRequest, context: Context) -> Schedule:
        return await self._schedules.resume(request.id)
