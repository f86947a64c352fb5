"""Restricts an orchestrator to the conversations of its own workspace's tasks."""

from typing import Any

import grpc

from shiftboss.scheduler.v1.orchestrator_pb2 import GetOrchestratorRequest
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_chat.store.rows import find_conversation
from shiftboss_common.auth import scopes
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import Unavailable
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.plain import one_line

_CALL_SECONDS = 10


class OrchestratorAuthorizer:
    def __init__(self, database: Database, scheduler: Link) -> None:
        self._read = database.read
        self._workspaces = WorkspaceServiceStub(scheduler.channel)

    async def authorize(self, caller: Caller, method: str, request: Any) -> None:
        """Raise unless the orchestrator may make this call. Limit a search to its workspace."""
        if method not in ("SearchItems", "ListItems", "GetItem"):
            raise scopes.unwatched(method)
        scopes.check_token(caller, await self._current_token_id(caller.subject))
        id = request.conversation_id
        if method == "SearchItems":
            request.workspace = scopes.own_workspace(caller, request.workspace)
            if not id:
                return
        found = await self._read(lambda db: find_conversation(db, id))
        if found is None or found.workspace != caller.subject:
            raise scopes.outside(caller, f'Conversation "{one_line(id, 70)}"')

    async def _current_token_id(self, workspace: str) -> str:
        """Return the id of the orchestrator's valid token, or "" if there is no orchestrator.

        The scheduler is asked on every call, so the token is invalid here as soon as a request to
        stop the orchestrator has returned.
        """
        request = GetOrchestratorRequest(id=workspace)
        try:
            orchestrator = await self._workspaces.GetOrchestrator(request, timeout=_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return ""
            raise Unavailable(
                "The scheduler, which vouches for an orchestrator, does not answer; try again."
            ) from None
        return str(orchestrator.token_id)
