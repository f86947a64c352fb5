"""Reconciles tasks' desktops with their claims."""

from collections.abc import AsyncIterator
from functools import partial

import grpc

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.links import Link
from shiftboss_scheduler.change import claims
from shiftboss_scheduler.change.claims import Step, Verb
from shiftboss_scheduler.dispatcher import Dispatcher

_CALL_SECONDS = 30
_REMOVED_MEANWHILE = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class DesktopReconciler:
    """Lists, records and acts in one loop, so no task starts on a desktop that was just stopped."""

    def __init__(self, dispatcher: Dispatcher, desktops: Link) -> None:
        self._dispatcher = dispatcher
        self._stub = DesktopServiceStub(desktops.channel)

    async def run(self) -> None:
        watch = self._stub.WatchDesktops(pb.WatchDesktopsRequest())
        try:
            async with in_background(self._keep_in_line):
                async for _ in watch:
                    self._dispatcher.claims_changed.fire()
        finally:
            watch.cancel()

    async def _keep_in_line(self) -> None:
        while True:
            woken = self._dispatcher.claims_changed.next()
            found = [desktop async for desktop in self._desktops_of_tasks()]
            for step in await self._dispatcher.change(partial(claims.compare, found=found)):
                await self._take(step)
            await woken.wait()

    async def _desktops_of_tasks(self) -> AsyncIterator[pb.Desktop]:
        request = pb.ListDesktopsRequest(page_size=1000)
        while True:
            page = await self._stub.ListDesktops(request, timeout=_CALL_SECONDS)
            for desktop in (desktop for desktop in page.desktops if desktop.task):
                if desktop.state == pb.DESKTOP_STATE_RUNNING:  # Lists leave the password out.
                    asked = pb.GetDesktopRequest(id=desktop.id)
                    desktop = await self._stub.GetDesktop(asked, timeout=_CALL_SECONDS)
                yield desktop
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def _take(self, step: Step) -> None:
        stub, id, seconds = self._stub, step.desktop.id, _CALL_SECONDS
        try:
            match step.verb:
                case Verb.CREATE:
                    request = pb.CreateDesktopRequest(desktop=step.desktop)
                    id = (await stub.CreateDesktop(request, timeout=seconds)).id
                    await self._dispatcher.change(lambda tx: claims.adopt(tx, step.desktop, id))
                case Verb.START:
                    await stub.StartDesktop(pb.StartDesktopRequest(id=id), timeout=seconds)
                case Verb.STOP:
                    await stub.StopDesktop(pb.StopDesktopRequest(id=id), timeout=seconds)
                case Verb.DELETE:
                    await stub.DeleteDesktop(pb.DeleteDesktopRequest(id=id), timeout=seconds)
        except grpc.aio.AioRpcError as error:
            if step.verb != Verb.CREATE and error.code() in _REMOVED_MEANWHILE:
                return
            if step.verb != Verb.CREATE or error.code() not in _REFUSALS:
                raise
            cause = error.details() or ""
            await self._dispatcher.change(lambda tx: claims.refuse(tx, step.desktop.task, cause))
