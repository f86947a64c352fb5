"""Standing rules and passkeys: their regions of the settings page, and the confirmation pages."""

from collections.abc import AsyncIterable
from functools import partial

from starlette.responses import Response

from shiftboss.access.v1.passkey_pb2 import ListPasskeysRequest
from shiftboss.scheduler.v1.rule_pb2 import (
    CreateRuleChallengeRequest,
    ListRulesRequest,
    WatchRulesRequest,
)
from shiftboss.scheduler.v1.workspaces_pb2 import ListWorkspacesRequest
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.regions import Region
from shiftboss_dashboard.services import list_all
from shiftboss_gateway.failures import Failure


async def settings_regions(page_request: PageRequest) -> tuple[Region, ...]:
    """Return the regions for rules and passkeys.

    Passkeys, and workspaces that are created later, have no stream here, so the load readings serve
    as a periodic refresh.
    """
    try:
        ids = await _workspace_ids(page_request) if page_request.wants_events else []
    except Failure:
        ids = []  # The region reports the error when it is rendered.
    rules = Region(("rules",), _rules, (regions.readings, *(partial(_changes, id) for id in ids)))
    passkeys = Region(("passkeys",), _passkeys, (regions.readings,), 1)
    return (rules, passkeys) if page_request.can_change else (rules,)


async def confirm(page_request: PageRequest) -> Response:
    """Show a rule change as the scheduler has validated it. Opening the page changes no rule."""
    change = CreateRuleChallengeRequest(
        id=page_request.id,
        rule=page_request.param("rule"),
        text=page_request.param("text"),
        remove=bool(page_request.param("remove")),
    )
    context: dict[str, object] = {"change": change, "challenge": None, "problem": ""}
    status = 200
    try:
        context["challenge"] = await page_request.services.workspaces.CreateRuleChallenge(change)
    except Failure as failure:
        if failure.status in ("INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED"):
            status = failure.code
        elif failure.info.reason != "PASSKEY_MISSING":
            raise
        context["problem"] = str(failure)
    context |= {"refused": status != 200, **await _passkeys(page_request)}
    return page_request.page("confirm_rule", context, status)


async def enrol(page_request: PageRequest) -> Response:
    """Show the enrolment page. The grant is in the URL's fragment, so no server logs it."""
    return page_request.page("new_passkey", await _passkeys(page_request))


def _changes(workspace: str, page_request: PageRequest) -> AsyncIterable[object]:
    return page_request.services.workspaces.WatchRules(WatchRulesRequest(id=workspace))


async def _workspace_ids(page_request: PageRequest) -> list[str]:
    listing = page_request.services.workspaces.ListWorkspaces
    return [found.id for found in await list_all(listing, ListWorkspacesRequest(), "workspaces")]


async def _rules(page_request: PageRequest) -> Context:
    rules = {}
    for id in await _workspace_ids(page_request):
        try:
            rules[id] = (
                await page_request.services.workspaces.ListRules(ListRulesRequest(id=id))
            ).rules
        except Failure as failure:
            if failure.status != "NOT_FOUND":  # It was deleted just now.
                raise
    return {"rules": rules}


async def _passkeys(page_request: PageRequest) -> Context:
    found = await page_request.services.access.ListPasskeys(ListPasskeysRequest())
    return {"passkeys": found.passkeys, "origins": list(found.origins)}
