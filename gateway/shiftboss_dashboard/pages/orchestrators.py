"""The orchestrators' cards on the overview page."""

import asyncio

from shiftboss.scheduler.v1.orchestrator_pb2 import GetOrchestratorRequest
from shiftboss.scheduler.v1.workspaces_pb2 import ListWorkspacesRequest
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.regions import Region
from shiftboss_dashboard.services import list_all


async def _load(page_request: PageRequest) -> Context:
    service = page_request.services.workspaces
    workspaces = await list_all(service.ListWorkspaces, ListWorkspacesRequest(), "workspaces")
    found = await asyncio.gather(
        *(service.GetOrchestrator(GetOrchestratorRequest(id=space.id)) for space in workspaces)
    )
    # One that was never started has no task.
    return {"orchestrators": [one for one in found if one.task]}


REGION = Region(("orchestrators",), _load, (regions.tasks,), min_interval_seconds=1)
