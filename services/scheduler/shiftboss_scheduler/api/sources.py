"""The gRPC servicer for sources, and for tasks from issues."""

from functools import partial

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import source_pb2 as pb
from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceServicer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.loops import shielded
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges import remotes
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.sources.issues import listing
from shiftboss_scheduler.sources.issues.intake import IssueIntake
from shiftboss_scheduler.sources.issues.pollers import Pollers
from shiftboss_scheduler.store import sources


class SourcesServicer(SourceServiceServicer):
    def __init__(self, dispatcher: Dispatcher, forges: Forges, pollers: Pollers) -> None:
        self._dispatcher = dispatcher
        self._pollers = pollers
        self._intake = IssueIntake(dispatcher, forges)

    async def CreateIssueTask(self, request: pb.CreateIssueTaskRequest, context: Context) -> Task:
        async def create() -> Task:
            task = await self._intake.create_task(request)
            self._pollers.wake(remotes.parse_page(task.trigger.issue_url).repository.url)
            return task

        # The write is committed even if the caller disconnects, so the polls must begin too.
        return await shielded(create())

    async def CreateSource(self, request: pb.CreateSourceRequest, context: Context) -> pb.Source:
        async def create() -> pb.Source:
            source = await self._intake.create_source(request)
            self._pollers.wake(source.repository_url)
            return source

        source = await shielded(create())
        return await self._dispatcher.read(lambda tx: listing.described(tx, source, self._pollers))

    async def GetSource(self, request: pb.GetSourceRequest, context: Context) -> pb.Source:
        return await self._get(request.id)

    async def ListSources(
        self, request: pb.ListSourcesRequest, context: Context
    ) -> pb.ListSourcesResponse:
        page = partial(listing.page_of_sources, request=request, pollers=self._pollers)
        return await self._dispatcher.read(page)

    async def ListSourceIssues(
        self, request: pb.ListSourceIssuesRequest, context: Context
    ) -> pb.ListSourceIssuesResponse:
        page = partial(listing.page_of_issues, request=request, pollers=self._pollers)
        return await self._dispatcher.read(page)

    async def PauseSource(self, request: pb.PauseSourceRequest, context: Context) -> pb.Source:
        return await self._set_paused(request.id, paused=True)

    async def ResumeSource(self, request: pb.ResumeSourceRequest, context: Context) -> pb.Source:
        source = await self._set_paused(request.id, paused=False)
        self._pollers.wake(source.repository_url)
        return source

    async def DeleteSource(self, request: pb.DeleteSourceRequest, context: Context) -> Empty:
        await self._dispatcher.change(once(lambda tx: sources.remove(tx.db, request.id)))
        return Empty()

    async def _set_paused(self, id: str, *, paused: bool) -> pb.Source:
        def change(tx: Transaction) -> None:
            source = sources.get(tx.db, id)
            source.paused = paused
            sources.save(tx.db, source)

        await self._dispatcher.change(once(change))
        return await self._get(id)

    async def _get(self, id: str) -> pb.Source:
        return await self._dispatcher.read(
            lambda tx: listing.described(tx, sources.get(tx.db, id), self._pollers)
        )
