"""Makes a call's change once, however often a client that lost the answer repeats the call."""

from collections.abc import Callable

from shiftboss_common.rpc.idempotency import current_idempotency_key
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import applied_changes


class Once:
    """Create it in the call, since a transaction's thread cannot see the call's key.

    A repeat skips the change, and answers with the present state. A refusal is not remembered.
    `part` tells apart the changes of a call that makes several, such as one for each task.
    """

    def __init__(self) -> None:
        self._key = current_idempotency_key()

    def is_done(self, tx: Transaction, part: str = "") -> bool:
        return bool(self._key) and applied_changes.has(tx.db, self._key + part)

    def do(self, tx: Transaction, work: Callable[[Transaction], object], part: str = "") -> None:
        if not self.is_done(tx, part):
            work(tx)
            if self._key:
                applied_changes.add(tx.db, self._key + part)


def once(work: Callable[[Transaction], object]) -> Callable[[Transaction], None]:
    """Return the work of a call that makes one change, and checks nothing beforehand."""
    call = Once()
    return lambda tx: call.do(tx, work)
