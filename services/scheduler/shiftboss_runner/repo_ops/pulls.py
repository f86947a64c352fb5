"""Opens, finds and views pull requests: through the server if it has a token, or else with `gh`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import grpc

from shiftboss.internal.runner.v1 import pulls_pb2
from shiftboss.internal.runner.v1.pulls_pb2 import GetPullRouteRequest, Pull
from shiftboss.internal.runner.v1.pulls_pb2_grpc import PullServiceStub
from shiftboss.internal.runner.v1.repo_ops_pb2 import Remotes
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_runner.repo_ops import gh, origin, remotes

if TYPE_CHECKING:
    from shiftboss.internal.runner.v1.pulls_pb2_grpc import PullServiceAsyncStub

T = TypeVar("T")

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Pulls:
    git: Git
    server: Link
    op: str = ""  # The id of the repository operation, for which alone the server acts.

    async def check_possible(self) -> None:
        await origin.check(self.git)
        if await self._server_remotes() is None:
            gh.program(self.git)

    async def view(self, url: str) -> Pull:
        if await self._has_token(GetPullRouteRequest(url=url)):
            return await _call(self._stub.GetPull, pulls_pb2.GetPullRequest(op=self.op, url=url))
        return await gh.view(self.git, url)

    async def find(self, branch: str, commit: str) -> Pull | None:
        """Return the branch's open pull request, or else one that ended at `commit`."""
        if (found := await self._server_remotes()) is None:
            return await gh.find(self.git, branch, await origin.fork(self.git), commit)
        request = pulls_pb2.SearchPullsRequest(op=self.op, remotes=found, commit=commit)
        pull = await _call(self._stub.SearchPulls, request)
        return pull if pull.url else None

    async def create_draft(self, branch: str, *, target: str, title: str, body: str) -> Pull:
        if (found := await self._server_remotes()) is None:
            fork = await origin.fork(self.git)
            return await gh.create_draft(
                self.git, branch, fork, target=target, title=title, body=body
            )
        request = pulls_pb2.CreatePullRequest(
            op=self.op, remotes=found, target=target, title=title, body=body
        )
        return await _call(self._stub.CreatePull, request)

    @property
    def _stub(self) -> "PullServiceAsyncStub":
        return PullServiceStub(self.server.channel)

    async def _server_remotes(self) -> Remotes | None:
        """Return the repository's remotes, if the server has a token for their forge."""
        found = await remotes.read(self.git)
        return found if await self._has_token(GetPullRouteRequest(remotes=found)) else None

    async def _has_token(self, request: GetPullRouteRequest) -> bool:
        return (await _call(self._stub.GetPullRoute, request)).has_token


def is_open(pull: Pull) -> bool:
    return pull.state == work_pb2.PULL_REQUEST_STATE_OPEN


def as_recorded(pull: Pull, pushed_commit: str) -> work_pb2.PullRequest:
    return work_pb2.PullRequest(
        url=pull.url, state=pull.state, target_branch=pull.target, pushed_commit=pushed_commit
    )


async def _call(method: Callable[..., Awaitable[T]], request: object) -> T:
    try:
        return await method(request, timeout=_TIMEOUT_SECONDS)
    except grpc.aio.AioRpcError as error:
        if reason := reason_of(error):
            raise FailedPrecondition(str(error.details()), reason=reason) from None
        raise FailedPrecondition(
            "The server or the forge did not answer about the pull request; try again.",
            reason="FORGE_DOWN",
        ) from None
