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
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.regions import Region
from shiftboss_dashboard.services import every
from shiftboss_gateway.failures import Failure


async def settings_regions(visit: Visit) -> tuple[Region, ...]:
    """Return the regions for rules and passkeys.

    Passkeys, and workspaces that are created later, have no stream here, so the load readings serve
    as a periodic refresh.
    """
    try:
        ids = await _workspace_ids(visit) if visit.wants_events else []
    except Failure:
        ids = []  # The region reports the error when it is rendered.
    rules = Region(("rules",), _rules, (regions.readings, *(partial(_changes, id) for id in ids)))
    passkeys = Region(("passkeys",), _passkeys, (regions.readings,), 1)
    return (rules, passkeys) if visit.can_change else (rules,)


async def confirm(visit: Visit) -> Response:
    """Show a rule change as the scheduler has validated it. Opening the page changes no rule."""
    change = CreateRuleChallengeRequest(
        id=visit.id,
        rule=visit.text("rule"),
        text=visit.text("text"),
        remove=bool(visit.text("remove")),
    )
    context: dict[str, object] = {"change": change, "vetted": None, "problem": ""}
    try:
        context["vetted"] = await visit.services.workspaces.CreateRuleChallenge(change)
    except Failure as failure:
        if failure.info.reason != "PASSKEY_MISSING":
            raise
        context["problem"] = str(failure)
    return visit.page("confirm_rule", {**context, **await _passkeys(visit)})


async def enrol(visit: Visit) -> Response:
    """Show the enrolment page. The grant is in the URL's fragment, so no server logs it."""
    return visit.page("new_passkey", await _passkeys(visit))


def _changes(workspace: str, visit: Visit) -> AsyncIterable[object]:
    return visit.services.workspaces.WatchRules(WatchRulesRequest(id=workspace))


async def _workspace_ids(visit: Visit) -> list[str]:
    listing = visit.services.workspaces.ListWorkspaces
    return [found.id for found in await every(listing, ListWorkspacesRequest(), "workspaces")]


async def _rules(visit: Visit) -> Context:
    rules = {}
    for id in await _workspace_ids(visit):
        try:
            rules[id] = (await visit.services.workspaces.ListRules(ListRulesRequest(id=id))).rules
        except Failure as failure:
            if failure.status != "NOT_FOUND":  # It was deleted just now.
                raise
    return {"rules": rules}


async def _passkeys(visit: Visit) -> Context:
    found = await visit.services.access.ListPasskeys(ListPasskeysRequest())
    return {"passkeys": found.passkeys, "origins": list(found.origins)}
