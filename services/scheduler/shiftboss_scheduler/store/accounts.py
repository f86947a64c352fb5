"""Accounts, and the settings common to all agents."""

from sqlalchemy import Connection, delete, insert, select

from shiftboss.scheduler.v1.agents_pb2 import Account, AgentSettings
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import ACCOUNTS, SETTINGS

_AGENT_SETTINGS = "agents"
_DEFAULT_ORCHESTRATOR_TOKENS = 200_000

_ALL = Prepared(select(ACCOUNTS))
_SETTINGS = Prepared(select(SETTINGS.c.record).where(SETTINGS.c.name == _AGENT_SETTINGS))


def all_accounts(db: Connection) -> dict[str, Account]:
    """Return the stored accounts: those that ever had a limit, an outage or a window."""
    return {id: Account.FromString(record) for id, record in _ALL(db)}


def get(db: Connection, id: str) -> Account:
    return all_accounts(db).get(id) or Account(id=id)


def save(db: Connection, account: Account) -> None:
    row = {"id": account.id, "record": account.SerializeToString()}
    db.execute(insert(ACCOUNTS).prefix_with("OR REPLACE"), row)


def remove(db: Connection, id: str) -> None:
    db.execute(delete(ACCOUNTS).where(ACCOUNTS.c.id == id))


def settings(db: Connection) -> AgentSettings:
    if (record := _SETTINGS.value(db)) is None:
        return AgentSettings(orchestrator_fresh_start_tokens=_DEFAULT_ORCHESTRATOR_TOKENS)
    return AgentSettings.FromString(record)


def save_settings(db: Connection, changed: AgentSettings) -> None:
    row = {"name": _AGENT_SETTINGS, "record": changed.SerializeToString()}
    db.execute(insert(SETTINGS).prefix_with("OR REPLACE"), row)
