"""The settings that change while the server runs, and who is logged in."""

from starlette.responses import Response

from shiftboss.access.v1.access_pb2 import ListTokensRequest
from shiftboss.desktops.v1.desktops_pb2 import GetDesktopSettingsRequest
from shiftboss.scheduler.v1.agents_pb2 import GetAgentSettingsRequest
from shiftboss.scheduler.v1.workspaces_pb2 import ListProjectsRequest, ListWorkspacesRequest
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.pages import rules
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import every


async def show(visit: Visit) -> Response:
    shown = _REGIONS + _OWNERS_REGIONS * visit.can_change + await rules.settings_regions(visit)
    return await live_page(visit, "settings", shown)


async def _scheduling(visit: Visit) -> Context:
    service = visit.services.workspaces
    return {
        "workspaces": await every(service.ListWorkspaces, ListWorkspacesRequest(), "workspaces"),
        "projects": await every(service.ListProjects, ListProjectsRequest(), "projects"),
        "agents": await visit.services.agents.GetAgentSettings(GetAgentSettingsRequest()),
    }


async def _desktops(visit: Visit) -> Context:
    request = GetDesktopSettingsRequest()
    return {"settings": await visit.services.desktops.GetDesktopSettings(request)}


async def _devices(visit: Visit) -> Context:
    tokens = await every(visit.services.access.ListTokens, ListTokensRequest(), "tokens")
    return {"tokens": [token for token in reversed(tokens) if not token.HasField("revoke_time")]}


# Settings have no stream of their own, so the load readings serve as a periodic refresh.
_REGIONS = (
    Region(("workspaces", "projects", "agent-settings"), _scheduling, (regions.readings,), 1),
    Region(("desktop-settings",), _desktops, (regions.readings, regions.desktops), 1),
)
_OWNERS_REGIONS = (Region(("devices",), _devices, (regions.readings,), 1),)
