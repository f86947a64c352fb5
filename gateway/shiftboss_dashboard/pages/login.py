"""Logging in and out."""

import contextlib
import re
from urllib.parse import parse_qs

from starlette.responses import RedirectResponse, Response

from shiftboss.access.v1.access_pb2 import (
    ListTokensRequest,
    RedeemLoginCodeRequest,
    RevokeTokenRequest,
)
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss_common.errors import Unauthenticated
from shiftboss_dashboard.services import Services, every
from shiftboss_dashboard.visit import Visit
from shiftboss_gateway.failures import Failure, too_large, wrong_method

_MAX_FORM_BYTES = 16 << 10
_TOKEN = re.compile(r"[\w.-]{1,4000}", re.ASCII)
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# In this order, since each browser names those that it descends from too.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "CriOS": "Chrome"}
_BROWSERS |= {"Chrome": "Chrome", "Safari": "Safari"}
_SYSTEMS = ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")


def ask(visit: Visit, failure: Failure | None = None) -> Response:
    """Return the page that says how to log in."""
    url = visit.request.url
    goal = visit.text("next") if url.path == "/login" else f"{url.path}?{url.query}".rstrip("?")
    problem = "" if failure is None or failure.info.reason == "TOKEN_MISSING" else str(failure)
    return visit.page("login", {"problem": problem, "goal": goal}, 401 if failure else 200)


async def enter(visit: Visit) -> Response:
    """Take the code in a link, or a token that was pasted into the form."""
    if visit.request.method == "POST":
        token = await _pasted_token(visit)
        await _services_of(visit, token).machines.ListMachines(ListMachinesRequest(page_size=1))
    elif visit.request.method == "GET" and (code := visit.text("code")):
        title = _device_name(visit.request.headers.get("user-agent", ""))
        access = _services_of(visit, code).access
        token = (await access.RedeemLoginCode(RedeemLoginCodeRequest(title=title))).secret
        await _revoke_device(visit)  # The new cookie takes the place of the one that it had.
    else:
        return ask(visit)
    goal = visit.text("next")
    response = RedirectResponse(goal if _OWN_PATH.fullmatch(goal) else "/", 303)
    visit.front.site.remember(token, visit.request, response)
    return response


async def leave(visit: Visit) -> Response:
    if visit.request.method != "POST":
        raise wrong_method(visit.request.method, "/logout", ["POST"])
    await _revoke_device(visit)
    response = RedirectResponse("/login", 303)
    visit.front.site.remember("", visit.request, response)
    return response


async def _revoke_device(visit: Visit) -> None:
    """A token that was pasted in is left alone, since scripts may use it too."""
    if not visit.caller:
        return
    access, id = visit.services.access, visit.caller.token_id
    with contextlib.suppress(Failure):
        if visit.can_change:  # A viewer cannot list them, and is refused any but its device's.
            tokens = await every(access.ListTokens, ListTokensRequest(), "tokens")
            if not any(token.device and token.id == id for token in tokens):
                return
        await access.RevokeToken(RevokeTokenRequest(id=id))


async def _pasted_token(visit: Visit) -> str:
    body = b""
    async for chunk in visit.request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise too_large()
    return "".join(parse_qs(body.decode(errors="replace")).get("token", [])).strip()


def _services_of(visit: Visit, token: str) -> Services:
    if not _TOKEN.fullmatch(token):
        raise Unauthenticated("That is not a token or a log-in link; copy it again, whole.")
    return Services(visit.front.link_to, f"Bearer {token}")


def _device_name(user_agent: str) -> str:
    browser = next((name for sign, name in _BROWSERS.items() if sign in user_agent), "A browser")
    system = next((name for name in _SYSTEMS if name in user_agent), "")
    return f"{browser} on {system}" if system else browser
