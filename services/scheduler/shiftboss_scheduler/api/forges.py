"""The gRPC servicer for the server's log-ins to forges."""

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import forge_pb2
from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceServicer
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.store import workspaces


class ForgesServicer(ForgeServiceServicer):
    def __init__(self, dispatcher: Dispatcher, forges: Forges) -> None:
        self._dispatcher = dispatcher
        self._forges = forges

    async def LogInToForge(
        self, request: forge_pb2.LogInToForgeRequest, context: Context
    ) -> forge_pb2.ForgeLogin:
        if bool(request.url) == bool(request.project):
            raise InvalidArgument("Give either the forge's url, or a project that is on it.")
        project = None
        if id := request.project:
            project = await self._dispatcher.read(lambda tx: workspaces.get_project(tx.db, id))
        return await self._forges.log_in(request.token, request.url, project, request.ssh_host)

    async def LogOutOfForge(
        self, request: forge_pb2.LogOutOfForgeRequest, context: Context
    ) -> Empty:
        await self._forges.log_out(request.url)
        return Empty()

    async def ListForges(
        self, request: forge_pb2.ListForgesRequest, context: Context
    ) -> forge_pb2.ListForgesResponse:
        size = requests.page_size(request.page_size, default=1000)
        [past] = requests.read_page_token(request.page_token, [str]) or [""]
        rest = [one for one in await self._forges.listed(check=request.check) if one.url > past]
        token = requests.write_page_token([rest[size - 1].url]) if rest[size:] else ""
        return forge_pb2.ListForgesResponse(forges=rest[:size], next_page_token=token)
