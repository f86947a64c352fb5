"""The chat service's RPCs."""

from collections.abc import AsyncIterator

from google.api.httpbody_pb2 import HttpBody
from google.protobuf.empty_pb2 import Empty

from shiftboss.chat.v1 import chat_pb2, chat_pb2_grpc
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1 import ingest_pb2, ingest_pb2_grpc
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_chat.api import artifacts, continuations, tickets
from shiftboss_chat.recording.erasing import Eraser
from shiftboss_chat.recording.recorder import Recorder
from shiftboss_chat.search.searcher import Searcher
from shiftboss_chat.store import catalog, timeline
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.auth.tokens import Signer
from shiftboss_common.db.storage import Database
from shiftboss_common.rpc.interceptor import Context


class ChatServicer(chat_pb2_grpc.ChatServiceServicer):
    def __init__(
        self, database: Database, recorder: Recorder, eraser: Eraser, searcher: Searcher
    ) -> None:
        self._database = database
        self._read = database.read
        self._eraser = eraser
        self._recorder = recorder
        self._searcher = searcher

    async def GetConversation(
        self, request: chat_pb2.GetConversationRequest, context: Context
    ) -> chat_pb2.Conversation:
        return await self._read(lambda db: catalog.get_conversation(db, request.id))

    async def GetContinuation(
        self, request: chat_pb2.GetContinuationRequest, context: Context
    ) -> Task:
        return await self._read(lambda db: continuations.continuing_task(db, request))

    async def ListConversations(
        self, request: chat_pb2.ListConversationsRequest, context: Context
    ) -> chat_pb2.ListConversationsResponse:
        return await self._read(lambda db: catalog.list_conversations(db, request))

    async def DeleteConversation(
        self, request: chat_pb2.DeleteConversationRequest, context: Context
    ) -> Empty:
        await self._eraser.delete(request.id)
        return Empty()

    async def ListItems(
        self, request: chat_pb2.ListItemsRequest, context: Context
    ) -> chat_pb2.ListItemsResponse:
        return await self._read(lambda db: timeline.list_items(db, request))

    async def GetItem(self, request: chat_pb2.GetItemRequest, context: Context) -> Item:
        return await self._read(
            lambda db: timeline.get_item(db, request.conversation_id, request.id)
        )

    async def ReadItem(
        self, request: chat_pb2.ReadItemRequest, context: Context
    ) -> AsyncIterator[chat_pb2.ReadItemResponse]:
        for piece in await self._read(
            lambda db: timeline.item_in_pieces(db, request.conversation_id, request.id)
        ):
            yield chat_pb2.ReadItemResponse(json=piece)

    def ReadArtifact(
        self, request: chat_pb2.ReadArtifactRequest, context: Context
    ) -> AsyncIterator[HttpBody]:
        return artifacts.read(self._database, request)

    def WatchItems(
        self, request: chat_pb2.WatchItemsRequest, context: Context
    ) -> AsyncIterator[chat_pb2.WatchItemsResponse]:
        return self._recorder.watch(request.conversation_id, request.after_revision)

    async def SearchItems(
        self, request: chat_pb2.SearchItemsRequest, context: Context
    ) -> chat_pb2.SearchItemsResponse:
        return await self._searcher.search(request)


class IngestServicer(ingest_pb2_grpc.IngestServiceServicer):
    def __init__(self, database: Database, recorder: Recorder, signer: Signer) -> None:
        self._read = database.read
        self._recorder = recorder
        self._signer = signer

    async def WriteItems(
        self, request: ingest_pb2.WriteItemsRequest, context: Context
    ) -> ingest_pb2.WriteItemsResponse:
        if (caller := current_caller()).has_joined:
            for change in request.conversations:
                tickets.check_ticket(self._signer, caller, change)
        await self._recorder.record_runs(request.conversations, caller.subject)
        return ingest_pb2.WriteItemsResponse()

    async def WriteVisit(
        self, request: ingest_pb2.WriteVisitRequest, context: Context
    ) -> ingest_pb2.WriteVisitResponse:
        if (caller := current_caller()).has_joined:
            id = request.conversation.conversation.id
            stored = await self._read(lambda db: catalog.get_conversation(db, id))
            tickets.check_attach_session(caller.subject, stored)
        await self._recorder.record_attach_session(request.conversation)
        return ingest_pb2.WriteVisitResponse()
