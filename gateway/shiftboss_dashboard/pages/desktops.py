"""The list of desktops, their thumbnails, and a desktop's live screen."""

import sys
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import every

_THUMBNAIL_WIDTH = 640
_NOVNC_PLACES = ("/usr/share/novnc", "/usr/share/webapps/novnc", f"{sys.prefix}/share/novnc")


async def show_all(visit: Visit) -> Response:
    return await live_page(visit, "desktops", _ALL)


async def show_one(visit: Visit) -> Response:
    context = {} if visit.wants_events else await _one(visit)
    return await live_page(visit, "desktop", _ONE, {**context, "has_novnc": bool(_novnc(visit))})


async def thumbnail(visit: Visit) -> Response:
    request = pb.GetScreenshotRequest(id=visit.id, max_width=_THUMBNAIL_WIDTH)
    screenshot = await visit.services.desktops.GetScreenshot(request)
    return Response(screenshot.png, media_type="image/png")


async def novnc_file(visit: Visit) -> Response:
    """Serve one of noVNC's JavaScript modules.

    Its HTML pages are not served: they would run on this origin, with access to the stored token.
    """
    folder, path = _novnc(visit), visit.request.path_params["path"]
    if not (folder and path.endswith(".js")):
        raise HTTPException(404)
    return await StaticFiles(directory=folder).get_response(path, visit.request.scope)


def _novnc(visit: Visit) -> Path | None:
    named = visit.front.site.novnc_directory
    places = (Path(place).expanduser() for place in ([named] if named else _NOVNC_PLACES))
    return next((place for place in places if (place / "core/rfb.js").is_file()), None)


async def _all(visit: Visit) -> Context:
    service = visit.services.desktops
    desktops = await every(service.ListDesktops, pb.ListDesktopsRequest(), "desktops")
    queue = [desktop for desktop in desktops if desktop.state == pb.DESKTOP_STATE_QUEUED]
    others = [desktop for desktop in desktops if desktop.state != pb.DESKTOP_STATE_QUEUED]
    return {
        "desktops": sorted(others, key=lambda desktop: desktop.state != pb.DESKTOP_STATE_RUNNING),
        "queue": sorted(queue, key=lambda desktop: desktop.queue_position),
        "settings": await service.GetDesktopSettings(pb.GetDesktopSettingsRequest()),
    }


async def _one(visit: Visit) -> Context:
    return {"desktop": await visit.services.desktops.GetDesktop(pb.GetDesktopRequest(id=visit.id))}


_ALL = (Region(("desktop-list",), _all, (regions.desktops,)),)
_ONE = (Region(("desktop-head",), _one, (regions.desktops,)),)
