"""The runner's client for a depot: lists refs, and downloads and uploads bundles."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes

import grpc

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss.internal.runner.v1.depot_pb2 import ListRefsResponse, Manifest, Ticket
from shiftboss.internal.runner.v1.depot_pb2_grpc import DepotServiceStub
from shiftboss_common.backoff import Backoff, retry
from shiftboss_common.errors import FailedPrecondition, ShiftbossError, Unavailable
from shiftboss_common.git import bundles
from shiftboss_common.git.run import Git
from shiftboss_common.rpc.links import Link
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work

T = TypeVar("T")

_TRIES = 3
_BACKOFF = Backoff(first=timedelta(seconds=0.1), cap=timedelta(seconds=2))
_MOST_HAVES = 500
_CONNECTION_DOWN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_DOWN_OR_FULL = (*_CONNECTION_DOWN, grpc.StatusCode.RESOURCE_EXHAUSTED)


class CannotTravel(FailedPrecondition):
    """The task can only run on its project's own machine."""

    def __init__(self, message: str) -> None:
        super().__init__(message, reason="CANNOT_TRAVEL")


def flat(name: str) -> str:
    """Percent-encode a ref name, so that a depot can hold both `a` and a later `a/b`."""
    return quote(os.fsencode(name), safe="")


def unflat(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))


async def with_retries(attempt: Callable[[], Awaitable[T]], *, wait_for_server: bool = False) -> T:
    """Retry a few times or, if `wait_for_server`, for as long as it is down or its disk is full."""
    failures = itertools.count(1)

    def should_retry(error: Exception) -> bool:
        if isinstance(error, grpc.aio.AioRpcError):
            waits = wait_for_server and error.code() in _DOWN_OR_FULL
            return waits or next(failures) < _TRIES
        if isinstance(error, CannotTravel) or not isinstance(error, ShiftbossError):
            return False
        return next(failures) < _TRIES

    try:
        return await retry(attempt, _BACKOFF, should_retry)
    except grpc.aio.AioRpcError as error:
        if error.code() in _CONNECTION_DOWN:
            raise Unavailable("The server is out of reach; try again.") from None
        raise FailedPrecondition(str(error.details()), reason="DEPOT_FAILED") from None


@dataclass(frozen=True)
class Transfer:
    """One task's transfers to and from its depot, for a run or for a repository operation."""

    repos: Repos
    server: Link
    work: Work
    run: str = ""

    @property
    def git(self) -> Git:
        return self.repos.git(self.work)

    @property
    def lock(self) -> asyncio.Lock:
        """The sync lock, held from listing refs to using them, so none is resent or rolled back."""
        return self.repos.lock(self.work.repository / "depot")

    async def own_refs(self) -> dict[str, str]:
        found = await self.git.refs(self.work.refs)
        return {name.removeprefix(self.work.refs): id for name, id in found.items()}

    async def list_refs(self, *, refresh: bool = False) -> ListRefsResponse:
        request = depot_pb2.ListRefsRequest(ticket=self._ticket, refresh=refresh)
        listed: ListRefsResponse = await DepotServiceStub(self.server.channel).ListRefs(request)
        return listed

    async def download(self, wants: Collection[str], listed: ListRefsResponse) -> set[str]:
        """Download the wanted commits that are missing, and return those that are now present."""
        git = self.git
        known = await bundles.object_types(git, [*wants, *ids_in(listed)])
        if missing := set(filter(None, wants)) - known.keys():
            newest = ("--format=%(objectname)", "--sort=-committerdate", f"--count={_MOST_HAVES}")
            tips = await git("for-each-ref", *newest, HEADS, "refs/remotes/", self.work.refs)
            request = depot_pb2.DownloadBundleRequest(
                ticket=self._ticket, wants=missing, haves={*known, *tips.text.split()}
            )
            call = DepotServiceStub(self.server.channel).DownloadBundle(request)
            try:
                messages = aiter(call)
                size = (await anext(messages, depot_pb2.DownloadBundleResponse())).size_bytes
                with self.repos.scratch() as folder:
                    await bundles.unpack(git, (m.piece async for m in messages), size, folder)
            finally:
                call.cancel()
            known = await bundles.object_types(git, wants)
            await bundles.check_connectivity(git, known)
        return known.keys() & wants

    async def upload(self, manifest: Manifest, bundle: Path | None = None) -> bool:
        """Upload a bundle, and return whether the task's branch in the depot moved to its tip."""
        manifest.ticket.CopyFrom(self._ticket)
        manifest.size_bytes = bundle.stat().st_size if bundle else 0
        call = DepotServiceStub(self.server.channel).UploadBundle()
        try:
            # Awaiting `call` raises the real error.
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                await call.write(depot_pb2.UploadBundleRequest(manifest=manifest))
                if bundle:
                    async for piece in bundles.pieces(bundle):
                        await call.write(depot_pb2.UploadBundleRequest(piece=piece))
                await call.done_writing()
            answer: depot_pb2.UploadBundleResponse = await call
            return answer.moved
        finally:
            call.cancel()

    @property
    def _ticket(self) -> Ticket:
        return Ticket(depot=self.work.depot.key, task=self.work.task.id, run=self.run)


def ids_in(listed: ListRefsResponse) -> set[str]:
    return {*listed.home_refs.values(), *listed.task_refs.values(), *listed.other_commits}
