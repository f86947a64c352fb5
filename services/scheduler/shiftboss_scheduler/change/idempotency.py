"""Applies a call's change only once, even if a client that lost the response repeats the call."""

from collections.abc import Callable

from shiftboss_common.rpc.idempotency import current_idempotency_key
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import applied_changes


class Once:
    """Applies a change at most once for the current call's idempotency key.

    Create it in the call, since a database thread cannot see the key. A repeated call skips the
    change, and responds with the current state. A change that raises is not recorded. `part`
    distinguishes the changes of a call that makes several, such as one for each task. A `key`
    that is made from the request's own `request_id` takes the place of the call's.
    """

    def __init__(self, key: str | None = None) -> None:
        self._key = key or current_idempotency_key()

    def is_done(self, tx: Transaction, part: str = "") -> bool:
        return bool(self._key) and applied_changes.has(tx.db, self._key + part)

    def do(self, tx: Transaction, work: Callable[[Transaction], object], part: str = "") -> None:
        if not self.is_done(tx, part):
            work(tx)
            if self._key:
                applied_changes.add(tx.db, self._key + part)


def once(work: Callable[[Transaction], object]) -> Callable[[Transaction], None]:
    """Make `work` idempotent, for a call that makes one change and checks nothing beforehand."""
    call = Once()
    return lambda tx: call.do(tx, work)
