"""Stubs for the services, which send the token of the page's user."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import grpc

from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub
from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub
from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub
from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub
from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub
from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub
from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceStub
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_common.rpc.links import Link
from shiftboss_gateway.calls import translate_errors

_CALL_SECONDS = 60


class Services:
    """One stub per gRPC service. A call that fails raises the gateway's `Failure`."""

    def __init__(self, link_to: Callable[[str], Link], authorization: str) -> None:
        def channel(service: str) -> grpc.aio.Channel:
            return cast(grpc.aio.Channel, _Channel(link_to(service), service, authorization))

        self.scheduler = SchedulerServiceStub(channel("scheduler"))
        self.reviews = ReviewServiceStub(channel("scheduler"))
        self.comments = CommentServiceStub(channel("scheduler"))
        self.board = BoardServiceStub(channel("scheduler"))
        self.forges = ForgeServiceStub(channel("scheduler"))
        self.machines = MachineServiceStub(channel("scheduler"))
        self.workspaces = WorkspaceServiceStub(channel("scheduler"))
        self.agents = AgentServiceStub(channel("scheduler"))
        self.schedules = ScheduleServiceStub(channel("scheduler"))
        self.sources = SourceServiceStub(channel("scheduler"))
        self.templates = TemplateServiceStub(channel("scheduler"))
        self.chat = ChatServiceStub(channel("chat"))
        self.load = LoadServiceStub(channel("load"))
        self.desktops = DesktopServiceStub(channel("desktops"))
        self.access = AccessServiceStub(channel("access"))


async def list_all(call: Callable[[Any], Awaitable[Any]], request: Any, field: str) -> list[Any]:
    """Return the entries of all pages of a List call."""
    entries: list[Any] = []
    request.page_size = 1000
    while True:
        page = await call(request)
        entries += getattr(page, field)
        if not page.next_page_token:
            return entries
        request.page_token = page.next_page_token


class _Channel:
    def __init__(self, link: Link, service: str, authorization: str) -> None:
        self._link: Any = link
        self._service = service
        self._metadata = (("authorization", authorization),)

    def unary_unary(self, path: str, **codecs: Any) -> Callable[[Any], Awaitable[Any]]:
        async def call(request: Any) -> Any:
            start = self._link.unary_unary(path, **codecs)
            with translate_errors(self._service):
                return await start(request, metadata=self._metadata, timeout=_CALL_SECONDS)

        return call

    def unary_stream(self, path: str, **codecs: Any) -> Callable[[Any], AsyncIterator[Any]]:
        async def replies(request: Any) -> AsyncIterator[Any]:
            call = self._link.unary_stream(path, **codecs)(request, metadata=self._metadata)
            try:
                while True:
                    with translate_errors(self._service):
                        reply = await call.read()
                    if reply is grpc.aio.EOF:
                        return
                    yield reply
            finally:
                call.cancel()

        return replies

    def stream_stream(self, path: str, **codecs: Any) -> None:
        """Unused, but stubs require it. Browsers make bidirectional calls through the gateway."""
