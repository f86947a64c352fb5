"""Sends the user to the dashboard to confirm a rule change, and waits for the confirmation."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import urlencode, urlsplit

import click
import grpc

from shiftboss.access.v1.passkey_pb2 import ListPasskeysRequest
from shiftboss.scheduler.v1.rule_pb2 import (
    CreateRuleChallengeRequest,
    ListRulesRequest,
    Rule,
    WatchRulesRequest,
)
from shiftboss_cli.actions.browsing import link_with, login_code, open_in_browser
from shiftboss_cli.args.options import wants_json
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.outages import through_outages
from shiftboss_common.errors import FailedPrecondition

_WAIT_MINUTES = 10  # The lifetime of the login link.


def await_confirmation(
    client: Client, change: CreateRuleChallengeRequest, *, browser: bool
) -> Rule:
    """Ask the user to confirm a change, and return the rule that was added, changed or removed."""
    before = client.workspaces.ListRules(ListRulesRequest(id=change.id)).rules
    # The page creates its own challenge. This one only validates the change, to fail early.
    challenge = client.workspaces.CreateRuleChallenge(change)
    change.text = challenge.text
    if challenge.text == challenge.previous_text:
        raise FailedPrecondition(f"Rule {change.rule} says that already; nothing changed.")
    _show_link(client, change, challenge.origin, browser)
    deadline = time.monotonic() + _WAIT_MINUTES * 60
    states = through_outages(
        partial(_rules_until, client, change.id, deadline), remark, reached=True
    )
    return next(filter(None, (_outcome(change, before, now) for now in states)))


def _rules_until(client: Client, workspace: str, deadline: float) -> Iterator[Sequence[Rule]]:
    """Yield a workspace's rules at once and after each change, and fail at the deadline."""
    late = FailedPrecondition(
        f"Nobody confirmed it in {_WAIT_MINUTES} minutes; run the command again."
    )
    if (seconds := deadline - time.monotonic()) <= 0:
        raise late
    watch = client.workspaces.WatchRules(WatchRulesRequest(id=workspace), timeout=seconds)
    try:
        yield from (message.rules for message in watch)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
        raise late from None
    finally:
        watch.cancel()


def _show_link(
    client: Client, change: CreateRuleChallengeRequest, origin: str, browser: bool
) -> None:
    fields = {"rule": change.rule, "text": change.text, "remove": "1" * change.remove}
    query = urlencode({name: value for name, value in fields.items() if value})
    code, path = login_code(client), f"/workspaces/{change.id}/rules/confirm?{query}"
    opened = browser and open_in_browser(link_with(code, origin, path))
    if not opened:  # The browser is then likely on another machine.
        origin = _remote_origin(client) or origin
    click.echo(link_with(code, origin, path), err=wants_json())
    where = "in your browser" if opened else "at this link, which works once"
    remark(f"Confirm it with your passkey {where}. Waiting…")


def _remote_origin(client: Client) -> str:
    found = client.access.ListPasskeys(ListPasskeysRequest())
    hosts = {passkey.host for passkey in found.passkeys}
    return next((at for at in reversed(found.origins) if urlsplit(at).hostname in hosts), "")


def _outcome(
    change: CreateRuleChallengeRequest, before: Sequence[Rule], now: Sequence[Rule]
) -> Rule | None:
    old, new = ({rule.id: rule for rule in rules} for rules in (before, now))
    if not change.rule:
        return next((rule for rule in now if rule.id not in old and rule.text == change.text), None)
    if change.rule in new:
        return new[change.rule] if new[change.rule].text == change.text else None
    if change.remove:
        return old.get(change.rule, Rule(id=change.rule, workspace=change.id))
    raise FailedPrecondition(f"Rule {change.rule} was removed meanwhile; add it anew.")
