"""The RPCs of importing."""

from collections import deque
from collections.abc import AsyncIterator

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.chat.v1 import imports_pb2, imports_pb2_grpc
from shiftboss.chat.v1.imports_pb2 import ImportSettings
from shiftboss.internal.chat.v1 import history_pb2, history_pb2_grpc
from shiftboss_chat.importing.imports import Imports
from shiftboss_chat.search.indexing import Indexer
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.serving import Binding
from shiftboss_common.rpc.update_masks import masked_fields

# The longest line, if each of its bytes turns into U+FFFD, and the rest of its batch.
_MAX_BATCH_BYTES = 320 << 20
_MAX_PATHS = 500
_PAGE_BYTES = 1 << 20


def import_bindings(imports: Imports, indexer: Indexer) -> list[Binding]:
    return [
        Binding(
            ImportServicer(imports),
            imports_pb2_grpc.add_ImportServiceServicer_to_server,
            imports_pb2.DESCRIPTOR,
        ),
        Binding(
            HistoryServicer(imports, indexer),
            history_pb2_grpc.add_HistoryServiceServicer_to_server,
            history_pb2.DESCRIPTOR,
        ),
    ]


class ImportServicer(imports_pb2_grpc.ImportServiceServicer):
    def __init__(self, imports: Imports) -> None:
        self._imports = imports

    async def GetImportSettings(
        self, request: imports_pb2.GetImportSettingsRequest, context: Context
    ) -> ImportSettings:
        return await self._imports.settings()

    async def UpdateImportSettings(
        self, request: imports_pb2.UpdateImportSettingsRequest, context: Context
    ) -> ImportSettings:
        if masked_fields(request.import_settings, request.update_mask):
            settings = ImportSettings(keep_up=request.import_settings.keep_up)
            await self._imports.set_settings(settings)
        return await self._imports.settings()


class HistoryServicer(history_pb2_grpc.HistoryServiceServicer):
    def __init__(self, imports: Imports, indexer: Indexer) -> None:
        self._imports = imports
        self._indexer = indexer

    async def GetSources(
        self, request: history_pb2.GetSourcesRequest, context: Context
    ) -> AsyncIterator[history_pb2.GetSourcesResponse]:
        if len(request.paths) > _MAX_PATHS:
            raise InvalidArgument(f"There are over {_MAX_PATHS} paths; ask in several calls.")
        page, size = history_pb2.GetSourcesResponse(), 0
        for source in await self._imports.sources(_machine(request.machine), list(request.paths)):
            page.sources.append(source)
            if (size := size + source.ByteSize()) >= _PAGE_BYTES:
                yield page
                page, size = history_pb2.GetSourcesResponse(), 0
        yield page

    async def CommitBatch(
        self, request_iterator: AsyncIterator[history_pb2.CommitBatchRequest], context: Context
    ) -> history_pb2.Receipt:
        machine, size = "", 0
        pieces = deque[bytes]()
        async for piece in request_iterator:
            machine = piece.machine
            pieces.append(piece.data)
            if (size := size + len(pieces[-1])) > _MAX_BATCH_BYTES:
                raise InvalidArgument(
                    f"The batch is over {_MAX_BATCH_BYTES >> 20} MiB; send smaller ones."
                )
        return await self._imports.commit(_machine(machine), pieces)

    async def AwaitIndex(
        self, request: history_pb2.AwaitIndexRequest, context: Context
    ) -> history_pb2.AwaitIndexResponse:
        await self._indexer.caught_up()
        return history_pb2.AwaitIndexResponse()

    def WatchSettings(
        self, request: history_pb2.WatchSettingsRequest, context: Context
    ) -> AsyncIterator[ImportSettings]:
        return self._imports.watch_settings()


def _machine(claimed: str) -> str:
    caller = current_caller()
    return caller.subject if caller.role == ROLE_MACHINE else claimed
