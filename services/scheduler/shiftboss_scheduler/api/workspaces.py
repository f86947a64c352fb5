"""The gRPC servicer for workspaces and projects."""

import itertools
from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import workspaces_pb2 as pb
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceServicer
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_scheduler.api.orchestrators import OrchestratorMethods
from shiftboss_scheduler.api.rules import RuleMethods
from shiftboss_scheduler.change import projects
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.standing_rules import StandingRules
from shiftboss_scheduler.store import reviews, workspaces
from shiftboss_scheduler.validate.preflight import Preflight

Resource = TypeVar("Resource", pb.Workspace, pb.Project)


class WorkspacesServicer(OrchestratorMethods, RuleMethods, WorkspaceServiceServicer):
    def __init__(self, dispatcher: Dispatcher, standing_rules: StandingRules) -> None:
        self._dispatcher = dispatcher
        self._standing_rules = standing_rules

    async def CreateWorkspace(
        self, request: pb.CreateWorkspaceRequest, context: Context
    ) -> pb.Workspace:
        return await self._dispatcher.change_then(
            lambda tx: projects.create_workspace(tx, request.workspace), _described
        )

    async def GetWorkspace(self, request: pb.GetWorkspaceRequest, context: Context) -> pb.Workspace:
        return await self._dispatcher.read(
            lambda tx: _described(tx, workspaces.get_workspace(tx.db, request.id))
        )

    async def ListWorkspaces(
        self, request: pb.ListWorkspacesRequest, context: Context
    ) -> pb.ListWorkspacesResponse:
        return await self._dispatcher.read(lambda tx: _page_of_workspaces(tx, request))

    async def UpdateWorkspace(
        self, request: pb.UpdateWorkspaceRequest, context: Context
    ) -> pb.Workspace:
        names = masked_fields(request.workspace, request.update_mask)
        return await self._dispatcher.change_then(
            lambda tx: projects.update_workspace(tx, request.workspace, names), _described
        )

    async def DeleteWorkspace(self, request: pb.DeleteWorkspaceRequest, context: Context) -> Empty:
        await self._dispatcher.change(once(lambda tx: projects.delete_workspace(tx, request.id)))
        return Empty()

    async def OpenProject(self, request: pb.OpenProjectRequest, context: Context) -> pb.Project:
        machine, findings = await Preflight(self._dispatcher.fleet).project(request)
        return await self._dispatcher.change_then(
            lambda tx: projects.open_project(tx, machine, findings.directory, findings), _described
        )

    async def GetProject(self, request: pb.GetProjectRequest, context: Context) -> pb.Project:
        return await self._dispatcher.read(
            lambda tx: _described(tx, workspaces.get_project(tx.db, request.id))
        )

    async def ListProjects(
        self, request: pb.ListProjectsRequest, context: Context
    ) -> pb.ListProjectsResponse:
        return await self._dispatcher.read(lambda tx: _page_of_projects(tx, request))

    async def UpdateProject(self, request: pb.UpdateProjectRequest, context: Context) -> pb.Project:
        names = masked_fields(request.project, request.update_mask)
        return await self._dispatcher.change_then(
            lambda tx: projects.update_project(tx, request.project, names), _described
        )

    async def EditProjectLists(
        self, request: pb.EditProjectListsRequest, context: Context
    ) -> pb.Project:
        return await self._dispatcher.change_then(
            once(lambda tx: projects.edit_lists(tx, request)),
            lambda tx, _: _described(tx, workspaces.get_project(tx.db, request.id)),
        )


def _described(tx: Transaction, resource: Resource) -> Resource:
    return _counted(tx, [resource])[0]


def _counted(tx: Transaction, resources: Iterable[Resource]) -> list[Resource]:
    world, unreviewed = tx.world(), reviews.unreviewed_counts(tx.db)
    resources = list(resources)
    for resource in resources:
        if isinstance(resource, pb.Project):
            resource.running_count = world.running_in_project[resource.id]
        else:
            resource.running_count = world.running_in_workspace[resource.id]
            resource.unreviewed_count = unreviewed[resource.id]
        with_etag(resource)
    return resources


def _page_of_workspaces(
    tx: Transaction, request: pb.ListWorkspacesRequest
) -> pb.ListWorkspacesResponse:
    size = requests.page_size(request.page_size)
    [past] = requests.read_page_token(request.page_token, [str]) or [""]
    rest = workspaces.workspaces_after(tx.db, past)
    found = _counted(tx, itertools.islice(rest, size))
    more = requests.write_page_token([found[-1].id]) if next(rest, None) else ""
    return pb.ListWorkspacesResponse(workspaces=found, next_page_token=more)


def _page_of_projects(tx: Transaction, request: pb.ListProjectsRequest) -> pb.ListProjectsResponse:
    size = requests.page_size(request.page_size)
    [past] = requests.read_page_token(request.page_token, [int]) or [0]
    rest = workspaces.projects_after(tx.db, past)
    found = _counted(tx, itertools.islice(rest, size))
    more = requests.write_page_token([int(found[-1].id)]) if next(rest, None) else ""
    return pb.ListProjectsResponse(projects=found, next_page_token=more)
