"""The gRPC servicer for templates."""

from shiftboss.scheduler.v1 import templates_pb2 as pb
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceServicer
from shiftboss_common.home import Home
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.intake import Intake
from shiftboss_scheduler.store import tasks


class TemplatesServicer(TemplateServiceServicer):
    """It imports the templates' code on demand, since YAML would enlarge an idle server."""

    def __init__(self, home: Home, dispatcher: Dispatcher) -> None:
        self._home = home
        self._dispatcher = dispatcher

    async def ListTemplates(
        self, request: pb.ListTemplatesRequest, context: Context
    ) -> pb.ListTemplatesResponse:
        from shiftboss_scheduler.templates import catalog

        return await catalog.page(self._home, self._dispatcher.fleet, request)

    async def RenderTemplate(self, request: pb.RenderTemplateRequest, context: Context) -> Task:
        return await self.render(request.template)

    async def RunTemplate(self, request: pb.RunTemplateRequest, context: Context) -> Task:
        key, read = requests.request_id(request.request_id), self._dispatcher.read
        # A repeated request gets the first answer, even if the file has gone since.
        if ids := await read(lambda tx: tasks.ids_for_request(tx.db, key)):
            return await read(lambda tx: described(tx, ids[0]))
        task = await self.render(request.template)
        return await Intake(self._dispatcher).create(task, request.request_id)

    async def render(self, use: pb.TemplateUse) -> Task:
        from shiftboss_scheduler.templates import catalog

        return await catalog.render(self._home, self._dispatcher.fleet, use)
