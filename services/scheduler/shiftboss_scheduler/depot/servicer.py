"""The gRPC servicer through which runners list, download and upload a depot's refs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shiftboss.internal.runner.v1 import depot_pb2, repo_ops_pb2
from shiftboss.internal.runner.v1.depot_pb2 import Manifest, Ticket
from shiftboss.internal.runner.v1.depot_pb2_grpc import DepotServiceServicer
from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.git import bundles
from shiftboss_common.loops import shielded
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change import repo_sync, saving
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.depot import permissions, uploads
from shiftboss_scheduler.depot.garbage_collection import Sweeper
from shiftboss_scheduler.depot.permissions import Rights
from shiftboss_scheduler.depot.repositories import HOME_REFS, Depot, Repositories, task_prefix
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import runs, tasks

# A laptop that has just gone to sleep still seems connected.
_REFRESH_SECONDS = 20


class DepotServicer(DepotServiceServicer):
    def __init__(
        self, dispatcher: Dispatcher, repositories: Repositories, sweeper: Sweeper
    ) -> None:
        self._dispatcher = dispatcher
        self._repositories = repositories
        self._sweeper = sweeper

    async def ListRefs(
        self, request: depot_pb2.ListRefsRequest, context: Context
    ) -> depot_pb2.ListRefsResponse:
        depot, given = await self._admit(request.ticket)
        found = depot_pb2.ListRefsResponse()
        if request.refresh and given.moves and not given.at_home:
            found.travel_problem = await self._refresh(given)
        sources = await self._dispatcher.read(lambda tx: Chains(tx).sources(given.task))
        own, others = task_prefix(given.task.id), [task_prefix(other.id) for other in sources]
        async with depot.lock:
            refs = await depot.refs(HOME_REFS, own, *others)
        found.home_refs.update(refs[HOME_REFS])
        found.task_refs.update(refs[own])
        found.other_commits.extend(refs[other]["tip"] for other in others if "tip" in refs[other])
        return found

    async def DownloadBundle(
        self, request: depot_pb2.DownloadBundleRequest, context: Context
    ) -> AsyncIterator[depot_pb2.DownloadBundleResponse]:
        depot, given = await self._admit(request.ticket)
        if not given.reads:
            raise permissions.refusal(given.machine)
        if not all(map(uploads.ID.fullmatch, (*request.wants, *request.haves))):
            raise InvalidArgument("wants and haves must be the ids of commits.")
        with self._repositories.scratch() as folder:
            view = await bundles.scratch_repository(depot.git, folder)
            if path := await bundles.pack(view, request.wants, request.haves):
                yield depot_pb2.DownloadBundleResponse(size_bytes=path.stat().st_size)
                async for piece in bundles.pieces(path):
                    yield depot_pb2.DownloadBundleResponse(piece=piece)

    async def UploadBundle(
        self, request_iterator: AsyncIterator[depot_pb2.UploadBundleRequest], context: Context
    ) -> depot_pb2.UploadBundleResponse:
        manifest = (await anext(request_iterator, depot_pb2.UploadBundleRequest())).manifest
        depot, given = await self._admit(manifest.ticket)
        uploads.check(manifest, given)
        async with depot.pruner.writing():
            with self._repositories.scratch() as folder:
                pieces = (message.piece async for message in request_iterator)
                await bundles.unpack(depot.git, pieces, manifest.size_bytes, folder)
            await bundles.check_connectivity(
                depot.git, [*manifest.home_refs.values(), *manifest.task_refs.values()]
            )
            kinds = await bundles.object_types(depot.git, manifest.task_refs.values())
            if set(kinds.values()) - {"commit"}:
                raise InvalidArgument("A task's refs must name commits.")
            self._sweeper.count_upload(manifest.size_bytes)
            # Shielded from cancellation, so that a caller's disconnect cannot leave half of the
            # refs moved.
            moved = await shielded(self._move_refs(depot, current_caller(), manifest))
        return depot_pb2.UploadBundleResponse(moved=moved)

    async def _admit(self, ticket: Ticket) -> tuple[Depot, Rights]:
        caller = current_caller()
        given = await self._dispatcher.read(partial(permissions.of, caller=caller, ticket=ticket))
        if not (given.reads or ticket.depot in self._repositories.existing_keys()):
            raise permissions.refusal(given.machine)
        depot = await self._repositories.open(ticket.depot)
        if given.reads:
            depot.record_access(given.task.id, given.access_name)
        elif not depot.had_access(given.task.id, given.access_name):
            raise permissions.refusal(given.machine)
        return depot, given

    async def _refresh(self, given: Rights) -> str:
        """Ask the task's home to send its latest code, and return why it cannot travel, or "".

        Any other failure is ignored, and the code that was sent earlier is used.
        """
        if connection := self._dispatcher.fleet.connection_to(given.task.origin_machine):
            op = await self._dispatcher.read(lambda tx: repo_sync.refresh_op(tx, given.task))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS):
                    result = await connection.run_operation(op)
                if result and result.problem_reason == "CANNOT_TRAVEL":
                    return result.problem
        return ""

    async def _move_refs(self, depot: Depot, caller: Caller, manifest: Manifest) -> bool:
        async with depot.lock:
            # Check again, since the run may have been replaced during the upload. A run that
            # replaces it from now on needs this lock to read the refs, and so sees this update.
            ask = partial(permissions.of, caller=caller, ticket=manifest.ticket)
            given = await self._dispatcher.read(ask)
            own = task_prefix(given.task.id)
            before = (await depot.refs(own))[own]
            plan = await uploads.plan(depot.git, manifest, given, before)
            changes = {name: id for name, id in plan.task_refs.items() if before.get(name) != id}
            # The end of a run queues a fetch of its work. Any other upload must queue its own.
            if plan.note or (changes and not (given.at_home or manifest.ticket.run)):
                # Do this before writing the refs. After a crash the upload is repeated, and with
                # the refs already written it would find no change to announce.
                await self._dispatcher.change(partial(_announce, id=given.task.id, note=plan.note))
            await depot.write(
                {own + name: id for name, id in changes.items()}
                | {HOME_REFS + name: id for name, id in manifest.home_refs.items()}
            )
        if plan.moved and manifest.ticket.run and given.task.unsent_machine:
            await self._dispatcher.change(partial(_note_sent, ticket=manifest.ticket))
        return plan.moved


def _note_sent(tx: Transaction, ticket: Ticket) -> None:
    """Record that a run has uploaded the task's code, so that the task could run elsewhere."""
    if runs.get(tx.db, ticket.run):
        task = tasks.get(tx.db, ticket.task)
        task.unsent_machine = ""
        saving.reconsider(tx, task)


def _announce(tx: Transaction, id: str, note: str) -> None:
    task = tasks.get(tx.db, id)
    if note:
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    repo_sync.ask(tx, id, tx.home_of(task), repo_ops_pb2.REPO_OP_KIND_FETCH)
