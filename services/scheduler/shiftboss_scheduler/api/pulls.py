"""The gRPC servicer through which runners reach pull requests with the server's tokens."""

from shiftboss.internal.runner.v1 import pulls_pb2
from shiftboss.internal.runner.v1.pulls_pb2_grpc import PullServiceServicer
from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_PUSH, Remotes, RepoOp
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.errors import InvalidArgument, PermissionDenied
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.fleet.registry import Fleet, own_name
from shiftboss_scheduler.forges import remotes
from shiftboss_scheduler.forges.contract import Forge, Pull, Repository
from shiftboss_scheduler.forges.registry import Forges


class PullsServicer(PullServiceServicer):
    def __init__(self, fleet: Fleet, forges: Forges) -> None:
        self._fleet = fleet
        self._forges = forges
        self._used: set[tuple[str, str]] = set()  # The machine and id of each push that opened one.

    async def GetPullRoute(
        self, request: pulls_pb2.GetPullRouteRequest, context: Context
    ) -> pulls_pb2.GetPullRouteResponse:
        if not request.url:
            return pulls_pb2.GetPullRouteResponse(has_token=self._has_token(request.remotes))
        try:
            address = remotes.parse_page(request.url).repository.address
        except InvalidArgument:  # `gh` may know better.
            return pulls_pb2.GetPullRouteResponse()
        return pulls_pb2.GetPullRouteResponse(has_token=self._forges.has_token(address))

    async def GetPull(self, request: pulls_pb2.GetPullRequest, context: Context) -> pulls_pb2.Pull:
        op = self._operation(request.op)
        pulls = (op.task.pull_request, *(before.pull_request for before in op.predecessors))
        if all(pull.url != request.url for pull in pulls):
            raise _refusal()
        page = remotes.parse_page(request.url)
        forge = await self._forge(op, page.repository)
        return _message(await forge.pull(page.number))

    async def SearchPulls(
        self, request: pulls_pb2.SearchPullsRequest, context: Context
    ) -> pulls_pb2.Pull:
        op, places = self._push(request.op), self._places(request.remotes)
        forge = await self._forge(op, places.base)
        found = await forge.find_pull(places.head, op.task.branch, request.commit)
        return _message(found) if found else pulls_pb2.Pull()

    async def CreatePull(
        self, request: pulls_pb2.CreatePullRequest, context: Context
    ) -> pulls_pb2.Pull:
        op, places = self._push(request.op), self._places(request.remotes)
        self._used = {push for push in self._used if self._pending(*push)}
        if (push := (current_caller().subject, op.id)) in self._used:
            raise _refusal()
        self._used.add(push)
        forge, branch = await self._forge(op, places.base), op.task.branch
        made = await forge.open_draft(
            places.head, branch, target=request.target, title=request.title, body=request.body
        )
        return _message(made)

    def _has_token(self, reported: Remotes) -> bool:
        """Either remote's token counts, so that a mismatch is refused before anything is pushed."""
        try:
            origin = self._forges.locate(Remotes(origin=reported.origin)).head
            return self._forges.has_token(origin.address) or self._forges.has_token(
                self._forges.locate(reported).base.address
            )
        except remotes.NotOnForge:  # `gh` may know better.
            return False

    def _places(self, reported: Remotes) -> remotes.Places:
        way_out = "for pull requests on origin, run `git remote rename upstream source`"
        return self._forges.locate(reported).on_one_forge(way_out)

    async def _forge(self, op: RepoOp, repository: Repository) -> Forge:
        if not self._forges.has_token(repository.address):  # The server's `gh` is not for runners.
            raise _refusal()
        # The server's own runner can read the token anyway.
        if current_caller().subject != own_name(self._fleet.machines):
            self._forges.pin(op.task.project, repository)
        return await self._forges.of_repository(repository)

    def _pending(self, machine: str, id: str) -> RepoOp | None:
        connection = self._fleet.connection_to(machine)
        return connection.operation(id) if connection else None

    def _operation(self, id: str) -> RepoOp:
        if not (op := self._pending(current_caller().subject, id)):
            raise _refusal()
        return op

    def _push(self, id: str) -> RepoOp:
        if (op := self._operation(id)).kind != REPO_OP_KIND_PUSH:
            raise _refusal()
        return op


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
