"""Logging in and out. The browser keeps the token in its own storage: see static/token.js."""

import contextlib
import re
from urllib.parse import parse_qsl

from starlette.responses import Response

from shiftboss.access.v1.access_pb2 import (
    ListTokensRequest,
    RedeemLoginCodeRequest,
    RevokeTokenRequest,
)
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss_common.errors import Unauthenticated
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.services import Services, list_all
from shiftboss_gateway.failures import Failure, too_large, wrong_method
from shiftboss_gateway.responses import json_line, json_response

_MAX_FORM_BYTES = 16 << 10
_TOKEN = re.compile(r"[\w.-]{1,4000}", re.ASCII)
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# Order matters: a User-Agent also names the browsers that it derives from.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "CriOS": "Chrome"}
_BROWSERS |= {"Chrome": "Chrome", "Safari": "Safari"}
_SYSTEMS = ("iPhone", "iPad", "Android", "Windows", "Mac", "Linux")


def unauthenticated(page_request: PageRequest, failure: Failure) -> Response:
    """Answer an unauthenticated page request with the loader, or else with the log-in page."""
    headers = page_request.http.headers
    missing = failure.info.reason == "TOKEN_MISSING"
    # The request did not come from static/loader.js.
    if missing and "shiftboss-loader" not in headers:
        # Every navigation arrives without a token, so it gets 200: a browser would log each 401 as
        # an error.
        return page_request.page(
            "loader", {}, 200 if headers.get("sec-fetch-mode") == "navigate" else 401
        )
    problem = "" if missing else str(failure)
    return page_request.page("login", {"problem": problem, "code": "", "next_path": ""}, 401)


async def log_in(page_request: PageRequest) -> Response:
    """Show the log-in page, whose script posts a link's code or a pasted token."""
    if page_request.http.method == "POST":
        return json_response(json_line({"token": await _token_for(page_request)}))
    next_path = (
        page_request.param("next") if _OWN_PATH.fullmatch(page_request.param("next")) else "/"
    )
    return page_request.page(
        "login", {"problem": "", "code": page_request.param("code"), "next_path": next_path}
    )


async def log_out(page_request: PageRequest) -> Response:
    if page_request.http.method != "POST":
        raise wrong_method(page_request.http.method, "/logout", ["POST"])
    await _revoke_device(page_request)
    return Response(status_code=204)


async def _token_for(page_request: PageRequest) -> str:
    form = await _form(page_request)
    if "code" not in form:
        token = form.get("token", "")
        await _services_of(page_request, token).machines.ListMachines(
            ListMachinesRequest(page_size=1)
        )
        return token
    title = _device_name(page_request.http.headers.get("user-agent", ""))
    access = _services_of(page_request, form["code"]).access
    device = await access.RedeemLoginCode(RedeemLoginCodeRequest(title=title))
    await _revoke_device(page_request)  # The new token replaces the browser's previous one.
    return str(device.secret)


async def _revoke_device(page_request: PageRequest) -> None:
    """Revoke the request's token if it is a device's. Scripts may share a pasted token."""
    if not page_request.caller:
        return
    access, id = page_request.services.access, page_request.caller.token_id
    with contextlib.suppress(Failure):
        # A viewer cannot list tokens, but the service lets it revoke only its device's token.
        if page_request.can_change:
            tokens = await list_all(access.ListTokens, ListTokensRequest(), "tokens")
            if not any(token.device and token.id == id for token in tokens):
                return
        await access.RevokeToken(RevokeTokenRequest(id=id))


async def _form(page_request: PageRequest) -> dict[str, str]:
    body = b""
    async for chunk in page_request.http.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise too_large()
    return {name: value.strip() for name, value in parse_qsl(body.decode(errors="replace"))}


def _services_of(page_request: PageRequest, token: str) -> Services:
    if not _TOKEN.fullmatch(token):
        raise Unauthenticated("That is not a token or a log-in link; copy it again, whole.")
    return Services(page_request.dependencies.link_to, f"Bearer {token}")


def _device_name(user_agent: str) -> str:
    browser = next((name for sign, name in _BROWSERS.items() if sign in user_agent), "A browser")
    system = next((name for name in _SYSTEMS if name in user_agent), "")
    return f"{browser} on {system}" if system else browser
