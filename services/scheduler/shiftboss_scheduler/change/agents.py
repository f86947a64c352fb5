"""Reads and updates accounts, and the settings common to all agents."""

import math
from collections import defaultdict
from collections.abc import Collection

from shiftboss.scheduler.v1.agents_pb2 import Account, AgentSettings
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.rpc.etags import check_etag, with_etag
from shiftboss_common.text.plain import one_line, suggestion
from shiftboss_scheduler.change import outages, windows
from shiftboss_scheduler.change.projects import check_limit
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import accounts, runs
from shiftboss_scheduler.validate.fields import copy_fields

_FEWEST_FRESH_START_TOKENS = 50_000
_MOST_FRESH_START_TOKENS = 900_000


def described_accounts(tx: Transaction) -> dict[str, Account]:
    """Return the accounts of the machines' agents, by id."""
    agents = defaultdict(set)
    world = tx.world()
    for machine in world.machines:
        for agent in tx.machines[machine.name].machine.agents:
            agents[machine.account_of(agent)].add(agent)
    described = {id: accounts.get(tx.db, id) for id in sorted(agents)}
    for id, account in described.items():
        account.agents[:] = sorted(agents[id])
        account.running_count = len(world.running_on_account(id))
        windows.drop_reset(account, tx.now)
        with_etag(account)
    return described


def described_account(tx: Transaction, id: str) -> Account:
    if id not in (known := described_accounts(tx)):
        way_out = suggestion(id, known) if known else "start a runner with `shiftboss up -d`."
        raise NotFound(
            f'There is no account "{one_line(id, 70)}"; {way_out}', reason="ACCOUNT_NOT_FOUND"
        )
    return known[id]


def update_account(tx: Transaction, sent: Account, names: Collection[str]) -> None:
    account = accounts.get(tx.db, described_account(tx, sent.id).id)
    check_etag(sent.etag, account, f"Account {account.id}")
    copy_fields(sent, account, names)
    check_limit(account)
    accounts.save(tx.db, account)


def resume_account(tx: Transaction, id: str) -> None:
    outages.try_again(tx, accounts.get(tx.db, described_account(tx, id).id))


def update_settings(tx: Transaction, sent: AgentSettings, names: Collection[str]) -> AgentSettings:
    settings = accounts.settings(tx.db)
    check_etag(sent.etag, settings, "The agents' settings")
    copy_fields(sent, settings, names)
    for whose, tokens in (
        ("A task's", settings.task_fresh_start_tokens),
        ("An orchestrator's", settings.orchestrator_fresh_start_tokens),
    ):
        if tokens and not _FEWEST_FRESH_START_TOKENS <= tokens <= _MOST_FRESH_START_TOKENS:
            raise InvalidArgument(
                f"{whose} fresh start takes {_FEWEST_FRESH_START_TOKENS:,} to"
                f" {_MOST_FRESH_START_TOKENS:,} tokens, or 0 for never; nothing was changed."
            )
    if not (math.isfinite(cap := settings.daily_cost_cap_usd) and cap >= 0):
        raise InvalidArgument("The daily cost cap must be 0 or more; leave it unset for no cap.")
    accounts.save_settings(tx.db, settings)
    for run in runs.all_runs(tx.db):
        if not run.is_shell:
            tx.instruct(run)
    return with_etag(settings)
