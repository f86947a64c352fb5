"""The settings that change while the server runs, and who is logged in."""

from starlette.responses import Response

from shiftboss.access.v1.access_pb2 import ListTokensRequest
from shiftboss.desktops.v1.desktops_pb2 import GetDesktopSettingsRequest
from shiftboss.scheduler.v1.agents_pb2 import GetAgentSettingsRequest
from shiftboss.scheduler.v1.forge_pb2 import ListForgesRequest
from shiftboss.scheduler.v1.workspaces_pb2 import ListProjectsRequest, ListWorkspacesRequest
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import rules
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import list_all


async def show(page_request: PageRequest) -> Response:
    shown = (
        _REGIONS
        + _OWNERS_REGIONS * page_request.can_change
        + await rules.settings_regions(page_request)
    )
    return await live_page(page_request, "settings", shown)


async def _scheduling(page_request: PageRequest) -> Context:
    service = page_request.services.workspaces
    return {
        "workspaces": await list_all(service.ListWorkspaces, ListWorkspacesRequest(), "workspaces"),
        "projects": await list_all(service.ListProjects, ListProjectsRequest(), "projects"),
        "agents": await page_request.services.agents.GetAgentSettings(GetAgentSettingsRequest()),
    }


async def _desktops(page_request: PageRequest) -> Context:
    request = GetDesktopSettingsRequest()
    return {"settings": await page_request.services.desktops.GetDesktopSettings(request)}


async def _forges(page_request: PageRequest) -> Context:
    return {"forges": (await page_request.services.forges.ListForges(ListForgesRequest())).forges}


async def _devices(page_request: PageRequest) -> Context:
    tokens = await list_all(page_request.services.access.ListTokens, ListTokensRequest(), "tokens")
    return {"tokens": [token for token in reversed(tokens) if not token.HasField("revoke_time")]}


# Settings have no stream of their own, so the load readings serve as a periodic refresh.
_REGIONS = (
    Region(
        ("workspaces", "projects", "allowances", "following", "agent-settings"),
        _scheduling,
        (regions.readings,),
        1,
    ),
    Region(("desktop-settings",), _desktops, (regions.readings, regions.desktops), 1),
    Region(("forges",), _forges, (regions.readings,), 1),
)
_OWNERS_REGIONS = (Region(("devices",), _devices, (regions.readings,), 1, personal=True),)
