"""The desktops service's RPCs."""

import contextlib
from collections.abc import AsyncIterator

from shiftboss.access.v1 import roles_pb2
from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceServicer
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.requests import page_size, request_id
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_desktops.api.desktops import Desktops
from shiftboss_desktops.store import events


class DesktopsServicer(DesktopServiceServicer):
    def __init__(self, desktops: Desktops, database: Database) -> None:
        self._desktops = desktops
        self._database = database

    async def CreateDesktop(self, request: pb.CreateDesktopRequest, context: Context) -> pb.Desktop:
        if request.desktop.task and current_caller().role != roles_pb2.ROLE_SERVICE:
            raise InvalidArgument(
                "Only the scheduler can set a desktop's task; use `shiftboss run --desktop`."
            )
        return await self._desktops.create(request.desktop, request_id(request.request_id))

    async def GetDesktop(self, request: pb.GetDesktopRequest, context: Context) -> pb.Desktop:
        desktop = await self._desktops.get(request.id)
        if _is_view_only():
            desktop.ClearField("vnc_password")
        return desktop

    async def ListDesktops(
        self, request: pb.ListDesktopsRequest, context: Context
    ) -> pb.ListDesktopsResponse:
        return await self._desktops.page(page_size(request.page_size), request.page_token)

    def WatchDesktops(
        self, request: pb.WatchDesktopsRequest, context: Context
    ) -> AsyncIterator[pb.WatchDesktopsResponse]:
        resuming = request.HasField("after_revision")
        return events.watch(self._database, request.after_revision if resuming else None)

    async def UpdateDesktop(self, request: pb.UpdateDesktopRequest, context: Context) -> pb.Desktop:
        names = masked_fields(request.desktop, request.update_mask)
        return await self._desktops.update(request.desktop, names)

    async def StartDesktop(self, request: pb.StartDesktopRequest, context: Context) -> pb.Desktop:
        return await self._desktops.start(request.id)

    async def StopDesktop(self, request: pb.StopDesktopRequest, context: Context) -> pb.Desktop:
        return await self._desktops.stop(request.id)

    async def DeleteDesktop(self, request: pb.DeleteDesktopRequest, context: Context) -> pb.Desktop:
        return await self._desktops.delete(request.id)

    async def GetScreenshot(
        self, request: pb.GetScreenshotRequest, context: Context
    ) -> pb.Screenshot:
        if request.max_width < 0:
            raise InvalidArgument("max_width cannot be negative; leave it out for the full size.")
        desktop = await self._desktops.running(request.id)
        from shiftboss_desktops.vnc.screenshots import screenshot

        return await screenshot(desktop.vnc_port, desktop.vnc_password, request.max_width)

    async def AttachDesktop(
        self, request_iterator: AsyncIterator[pb.AttachDesktopRequest], context: Context
    ) -> AsyncIterator[pb.AttachDesktopResponse]:
        first = await anext(request_iterator, pb.AttachDesktopRequest())
        if not first.id:
            raise InvalidArgument("The first message names no desktop; put its id or name in id.")
        desktop = await self._desktops.running(first.id)
        from shiftboss_desktops.vnc.relay import relay

        async def incoming() -> AsyncIterator[bytes]:
            yield first.data
            async for request in request_iterator:
                yield request.data

        outgoing = relay(
            desktop.vnc_port, desktop.vnc_password, incoming(), view_only=_is_view_only()
        )
        async with contextlib.aclosing(outgoing):
            async for data in outgoing:
                yield pb.AttachDesktopResponse(data=data)

    async def GetDesktopSettings(
        self, request: pb.GetDesktopSettingsRequest, context: Context
    ) -> pb.DesktopSettings:
        return await self._desktops.settings()

    async def UpdateDesktopSettings(
        self, request: pb.UpdateDesktopSettingsRequest, context: Context
    ) -> pb.DesktopSettings:
        sent = request.desktop_settings
        if "max_running" in masked_fields(sent, request.update_mask):
            await self._desktops.set_limit(
                sent.max_running if sent.HasField("max_running") else None, sent.etag
            )
        return await self._desktops.settings()


def _is_view_only() -> bool:
    return current_caller().role not in (roles_pb2.ROLE_OWNER, roles_pb2.ROLE_SERVICE)
