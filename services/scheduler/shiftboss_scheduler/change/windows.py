"""Keeps the latest report of each of an account's usage windows."""

from collections.abc import Sequence
from datetime import datetime

from shiftboss.scheduler.v1.agents_pb2 import Account, UsageWindow
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import accounts

_MOST_WINDOWS = 10


def take(tx: Transaction, id: str, reported: Sequence[UsageWindow]) -> None:
    if not reported:
        return
    account = accounts.get(tx.db, id)
    before = account.SerializeToString()
    # Each run repeats its last figures, which another run's may have replaced since.
    by_age = sorted((*account.windows, *reported), key=lambda one: one.update_time.ToNanoseconds())
    latest = {window.name: window for window in by_age}
    del account.windows[:]
    account.windows.extend(latest[name] for name in sorted(latest)[:_MOST_WINDOWS])
    if account.SerializeToString() != before:
        accounts.save(tx.db, account)


def drop_reset(account: Account, now: datetime) -> None:
    for window in list(account.windows):
        if window.reset_time.seconds <= now.timestamp():
            account.windows.remove(window)
