"""The gRPC servicer for `gc`."""

from shiftboss.scheduler.v1.storage_pb2 import CollectGarbageRequest, CollectGarbageResponse
from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceServicer
from shiftboss_common.home import Home
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.depot.repositories import Repositories
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.storage import Collection


class StorageServicer(StorageServiceServicer):
    def __init__(self, home: Home, dispatcher: Dispatcher, repositories: Repositories) -> None:
        self._home = home
        self._dispatcher = dispatcher
        self._repositories = repositories

    async def CollectGarbage(
        self, request: CollectGarbageRequest, context: Context
    ) -> CollectGarbageResponse:
        return await Collection(self._home, self._dispatcher, self._repositories, request).run()
