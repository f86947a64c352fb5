"""The gRPC methods for orchestrators."""

from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import orchestrator_pb2 as pb
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_scheduler.change.callers import current_actor
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations import controls
from shiftboss_scheduler.orchestration import digest, starting
from shiftboss_scheduler.store import orchestrators, starts
from shiftboss_scheduler.validate.preflight import Preflight, ValidatedTask


class OrchestratorMethods:
    """The part of WorkspaceService that concerns orchestrators."""

    _dispatcher: Dispatcher

    async def GetOrchestrator(
        self, request: pb.GetOrchestratorRequest, context: Context
    ) -> pb.Orchestrator:
        return await self._dispatcher.read(lambda tx: _described(tx, request.id))

    async def StartOrchestrator(
        self, request: pb.StartOrchestratorRequest, context: Context
    ) -> pb.Orchestrator:
        id, sent = request.id, request.orchestrator
        if await self._dispatcher.read(lambda tx: starting.is_repeat(tx, request)):
            return await self._dispatcher.read(lambda tx: _described(tx, id))
        names = masked_fields(sent, FieldMask())
        validated = await self._validate(starting.merged(await self._present(id), sent, names))
        return await self._dispatcher.change_then(
            lambda tx: starting.start(tx, request, names, validated),
            lambda tx, _: _described(tx, id),
        )

    async def UpdateOrchestrator(
        self, request: pb.UpdateOrchestratorRequest, context: Context
    ) -> pb.Orchestrator:
        sent = request.orchestrator
        names = masked_fields(sent, request.update_mask)
        before = await self._present(sent.workspace)
        wanted = starting.merged(before, sent, names)
        starting.check_can_update(before, wanted)
        validated = await self._validate(wanted) if starting.needs_preflight(names) else None
        return await self._dispatcher.change_then(
            lambda tx: starting.update(tx, sent, names, validated),
            lambda tx, _: _described(tx, sent.workspace),
        )

    async def StopOrchestrator(
        self, request: pb.StopOrchestratorRequest, context: Context
    ) -> pb.Orchestrator:
        if task := (await self._present(request.id)).task:
            await controls.Controls(self._dispatcher).one(task, controls.cancel(current_actor()))
        return await self._dispatcher.read(lambda tx: _described(tx, request.id))

    async def GetDigest(self, request: pb.GetDigestRequest, context: Context) -> pb.Digest:
        text = await self._dispatcher.read(lambda tx: digest.of_workspace(tx, request.id))
        return pb.Digest(text=text)

    async def _present(self, workspace: str) -> pb.Orchestrator:
        return await self._dispatcher.read(lambda tx: starting.present(tx, workspace))

    async def _validate(self, wanted: pb.Orchestrator) -> ValidatedTask:
        return await Preflight(self._dispatcher.fleet).task(starting.task_for(wanted))


def _described(tx: Transaction, workspace: str) -> pb.Orchestrator:
    orchestrator = starting.present(tx, workspace)
    orchestrator.ClearField("submitter_path")
    orchestrator.token_id = orchestrators.token_id(orchestrator)
    orchestrator.recent_start_count = len(starts.recent(tx.db, workspace, tx.now))
    if orchestrator.task and not orchestrators.is_stopped(orchestrator):
        task = described(tx, orchestrator.task)
        orchestrator.state_message = task.wait_reason or task.end_reason
    return with_etag(orchestrator)
