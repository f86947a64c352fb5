"""The gRPC servicer through which runners reach pull requests with the server's tokens."""

from shiftboss.internal.runner.v1 import pulls_pb2
from shiftboss.internal.runner.v1.pulls_pb2_grpc import PullServiceServicer
from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_PUSH, Remotes, RepoOp
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.errors import InvalidArgument, PermissionDenied
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.forges import remotes
from shiftboss_scheduler.forges.contract import Forge, Pull, Repository
from shiftboss_scheduler.forges.registry import Forges


class PullsServicer(PullServiceServicer):
    def __init__(self, fleet: Fleet, forges: Forges) -> None:
        self._fleet = fleet
        self._forges = forges

    async def GetPullRoute(
        self, request: pulls_pb2.GetPullRouteRequest, context: Context
    ) -> pulls_pb2.GetPullRouteResponse:
        try:
            if request.url:
                repository = remotes.parse_page(request.url).repository
            else:
                repository = self._forges.locate(request.remotes).base
        except (InvalidArgument, remotes.NotOnForge):  # `gh` may know better.
            return pulls_pb2.GetPullRouteResponse()
        return pulls_pb2.GetPullRouteResponse(has_token=self._forges.has_token(repository.address))

    async def GetPull(self, request: pulls_pb2.GetPullRequest, context: Context) -> pulls_pb2.Pull:
        op = self._operation(request.op)
        pulls = (op.task.pull_request, *(before.pull_request for before in op.predecessors))
        if all(pull.url != request.url for pull in pulls):
            raise _refusal()
        page = remotes.parse_page(request.url)
        forge = await self._forge(page.repository)
        return _message(await forge.pull(page.number))

    async def SearchPulls(
        self, request: pulls_pb2.SearchPullsRequest, context: Context
    ) -> pulls_pb2.Pull:
        branch, places = self._pushed_branch(request.op), self._places(request.remotes)
        forge = await self._forge(places.base)
        found = await forge.find_pull(places.head, branch)
        return _message(found) if found else pulls_pb2.Pull()

    async def CreatePull(
        self, request: pulls_pb2.CreatePullRequest, context: Context
    ) -> pulls_pb2.Pull:
        branch, places = self._pushed_branch(request.op), self._places(request.remotes)
        forge = await self._forge(places.base)
        made = await forge.open_draft(
            places.head, branch, target=request.target, title=request.title, body=request.body
        )
        return _message(made)

    def _places(self, reported: Remotes) -> remotes.Places:
        way_out = "for pull requests on origin, run `git remote rename upstream source`"
        return self._forges.locate(reported).on_one_forge(way_out)

    async def _forge(self, repository: Repository) -> Forge:
        if not self._forges.has_token(repository.address):  # The server's `gh` is not for runners.
            raise _refusal()
        return await self._forges.of_repository(repository)

    def _operation(self, id: str) -> RepoOp:
        connection = self._fleet.connection_to(current_caller().subject)
        if not (op := connection and connection.operation(id)):
            raise _refusal()
        return op

    def _pushed_branch(self, id: str) -> str:
        if (op := self._operation(id)).kind != REPO_OP_KIND_PUSH:
            raise _refusal()
        return op.task.branch


def _refusal() -> PermissionDenied:
    return PermissionDenied(
        "The server is not waiting for that from this machine; try again.", reason="NOT_ITS_PULL"
    )


def _message(pull: Pull) -> pulls_pb2.Pull:
    state = work_pb2.PULL_REQUEST_STATE_OPEN if pull.is_open else work_pb2.PULL_REQUEST_STATE_CLOSED
    return pulls_pb2.Pull(
        url=pull.url,
        target=pull.target,
        state=work_pb2.PULL_REQUEST_STATE_MERGED if pull.merge_commit else state,
        head_commit=pull.head_commit,
        merge_commit=pull.merge_commit,
    )
