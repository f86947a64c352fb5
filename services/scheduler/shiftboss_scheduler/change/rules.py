"""Validates and applies one change of a workspace's standing rules."""

import json
from dataclasses import astuple, dataclass

from sqlalchemy import Connection

from shiftboss.scheduler.v1.rule_pb2 import Rule
from shiftboss_common.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
)
from shiftboss_common.text.masking import TOKENS_ONLY
from shiftboss_common.text.plain import one_line, plain
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import rules, workspaces

MAX_CHARACTERS = 2000
MAX_RULES = 200


@dataclass(frozen=True)
class Change:
    """A change to a rule, exactly as a person is shown it and as the passkey signs it."""

    workspace: str
    rule: str | None  # None for a new rule.
    before: str | None
    after: str | None  # None to remove the rule.

    @property
    def purpose(self) -> str:
        return json.dumps(["rule", *astuple(self)])


def validated_change(db: Connection, workspace: str, rule: str | None, text: str | None) -> Change:
    """Return the change that a request would make now, for both the challenge and the write."""
    after = None if text is None else normalised(text)
    workspaces.get_workspace(db, workspace)
    if rule is not None:
        return Change(workspace, rule, _existing_rule(db, workspace, rule).text, after)
    if len(rules.of_workspace(db, workspace)) >= MAX_RULES:
        raise ResourceExhausted(
            f"Workspace {workspace} has {MAX_RULES} rules, which is the limit; remove one first.",
            reason="TOO_MANY_RULES",
        )
    return Change(workspace, None, None, after)


def normalised(text: str) -> str:
    text = TOKENS_ONLY.mask(plain(text)).strip()
    if not 1 <= len(text) <= MAX_CHARACTERS:
        way_out = f"this one has {len(text):,}, so shorten it" if text else "say what it is"
        raise InvalidArgument(f"A rule has 1 to {MAX_CHARACTERS:,} characters; {way_out}.")
    return text


def apply(tx: Transaction, change: Change, request_id: str | None) -> Rule:
    if validated_change(tx.db, change.workspace, change.rule, change.after) != change:
        raise FailedPrecondition(
            f"Rule {change.rule} was changed meanwhile; read it, and confirm again.",
            reason="RULE_CHANGED",
        )
    now, text = to_timestamp(tx.now), change.after or ""
    if change.rule is None:
        rule = Rule(workspace=change.workspace, text=text, create_time=now, update_time=now)
        rules.add(tx.db, rule, request_id)
        return rule
    rule = _existing_rule(tx.db, change.workspace, change.rule)
    if change.after != change.before:
        rule.text = text or rule.text
        rule.update_time.CopyFrom(now)
        rules.save(tx.db, rule, removed=change.after is None)
    return rule


def _existing_rule(db: Connection, workspace: str, id: str) -> Rule:
    for rule in rules.of_workspace(db, workspace):
        if rule.id == id:
            return rule
    raise NotFound(
        f'Workspace {workspace} has no rule "{one_line(id, 20)}";'
        f" `shiftboss rule list -w {workspace}` has the ids.",
        reason="RULE_NOT_FOUND",
    )
