"""The list of desktops, their thumbnails, and a desktop's live screen."""

import sys
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import list_all

_THUMBNAIL_WIDTH = 640
_NOVNC_PLACES = ("/usr/share/novnc", "/usr/share/webapps/novnc", f"{sys.prefix}/share/novnc")


async def show_all(page_request: PageRequest) -> Response:
    return await live_page(page_request, "desktops", _ALL)


async def show_one(page_request: PageRequest) -> Response:
    context = {} if page_request.wants_events else await _one(page_request)
    return await live_page(
        page_request, "desktop", _ONE, {**context, "has_novnc": bool(_novnc(page_request))}
    )


async def thumbnail(page_request: PageRequest) -> Response:
    request = pb.GetScreenshotRequest(id=page_request.id, max_width=_THUMBNAIL_WIDTH)
    screenshot = await page_request.services.desktops.GetScreenshot(request)
    return Response(screenshot.png, media_type="image/png")


async def novnc_file(page_request: PageRequest) -> Response:
    """Serve one of noVNC's JavaScript modules.

    Its HTML pages are not served: they would run on this origin, with access to the stored token.
    """
    folder, path = _novnc(page_request), page_request.http.path_params["path"]
    if not (folder and path.endswith(".js")):
        raise HTTPException(404)
    return await StaticFiles(directory=folder).get_response(path, page_request.http.scope)


def _novnc(page_request: PageRequest) -> Path | None:
    named = page_request.dependencies.site.novnc_directory
    places = (Path(place).expanduser() for place in ([named] if named else _NOVNC_PLACES))
    return next((place for place in places if (place / "core/rfb.js").is_file()), None)


async def _all(page_request: PageRequest) -> Context:
    service = page_request.services.desktops
    desktops = await list_all(service.ListDesktops, pb.ListDesktopsRequest(), "desktops")
    queue = [desktop for desktop in desktops if desktop.state == pb.DESKTOP_STATE_QUEUED]
    others = [desktop for desktop in desktops if desktop.state != pb.DESKTOP_STATE_QUEUED]
    return {
        "desktops": sorted(others, key=lambda desktop: desktop.state != pb.DESKTOP_STATE_RUNNING),
        "queue": sorted(queue, key=lambda desktop: desktop.queue_position),
        "settings": await service.GetDesktopSettings(pb.GetDesktopSettingsRequest()),
    }


async def _one(page_request: PageRequest) -> Context:
    return {
        "desktop": await page_request.services.desktops.GetDesktop(
            pb.GetDesktopRequest(id=page_request.id)
        )
    }


_ALL = (Region(("desktop-list",), _all, (regions.desktops,)),)
_ONE = (Region(("desktop-head",), _one, (regions.desktops,)),)
