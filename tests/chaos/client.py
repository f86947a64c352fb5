"""Calls the services as a careful client would, and records what they acknowledge."""

import asyncio

import grpc

from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_common.rpc.links import Link

_Code = grpc.StatusCode
# Statuses that an outage explains, and statuses that a task's or a desktop's state explains.
PASSING = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.RESOURCE_EXHAUSTED)
_REFUSALS = (_Code.FAILED_PRECONDITION, _Code.NOT_FOUND)
_CALL_SECONDS = 40
RETRY_SECONDS = 0.3


class Client:
    def __init__(self, site):
        def channel(service):
            return Link(lambda: site.addresses[service], site.boss.token).channel

        self.record = site.record
        self.scheduler = SchedulerServiceStub(channel("scheduler"))
        self.workspaces = WorkspaceServiceStub(channel("scheduler"))
        self.reviews = ReviewServiceStub(channel("scheduler"))
        self.chat = ChatServiceStub(channel("chat"))
        self.desktops = DesktopServiceStub(channel("desktops"))
        self.load = LoadServiceStub(channel("load"))
        self.access = AccessServiceStub(channel("access"))

    async def call(self, method, request):
        """Repeat a request until it is answered. Return None if it is refused, or fails."""
        while True:
            try:
                return await method(request, timeout=_CALL_SECONDS)
            except grpc.aio.AioRpcError as error:
                if error.code() in _REFUSALS:
                    self.record("refusal", call=type(request).__name__, text=error.details())
                    return None
                if error.code() not in PASSING:
                    self.note_error(type(request).__name__, error)
                    return None
            await asyncio.sleep(RETRY_SECONDS)

    async def change(self, operation, key, method, request, **facts):
        self.record("asked", operation=operation, key=key, **facts)
        if answer := await self.call(method, request):
            self.acknowledge(operation, key, id=answer.id, **facts)
        return answer

    def acknowledge(self, operation, key, **facts):
        self.record("acknowledged", operation=operation, key=key, **facts)

    def note_error(self, call, error):
        self.record("error", call=call, code=error.code().name, text=error.details())

    async def pages(self, method, request):
        while page := await self.call(method, request):
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
