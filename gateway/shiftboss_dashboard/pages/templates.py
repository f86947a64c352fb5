"""The templates of the home and of one project, each with a form for its values."""

from typing import Any

from starlette.responses import Response

from shiftboss.scheduler.v1.templates_pb2 import ListTemplatesRequest, Template
from shiftboss.scheduler.v1.workspaces_pb2 import ListProjectsRequest, Project
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.services import list_all
from shiftboss_gateway.failures import Failure

_OF_THE_PROJECT = ("INVALID_ARGUMENT", "FAILED_PRECONDITION")


async def show(page_request: PageRequest) -> Response:
    context, problem = await projects_of(page_request), ""
    try:
        templates = await of_project(page_request, context["project"])
    except Failure as failure:
        if failure.status not in _OF_THE_PROJECT:
            raise
        templates, problem = await of_project(page_request, None), str(failure)
    return page_request.page("templates", {**context, "templates": templates, "problem": problem})


async def projects_of(page_request: PageRequest) -> dict[str, Any]:
    """Return the projects, and the one that the address names, or else the first."""
    call = page_request.services.workspaces.ListProjects
    projects = await list_all(call, ListProjectsRequest(), "projects")
    named = (project for project in projects if project.id == page_request.param("project"))
    return {"projects": projects, "project": next(named, projects[0] if projects else None)}


async def of_project(page_request: PageRequest, project: Project | None) -> list[Template]:
    request = ListTemplatesRequest()
    if project:
        request.directory, request.machine = project.directory, project.machine
    return await list_all(page_request.services.templates.ListTemplates, request, "templates")
