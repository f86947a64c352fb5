"""Issues and revokes tokens, and tells the other services of each revocation."""

import secrets
from collections.abc import AsyncGenerator
from datetime import datetime
from functools import partial

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER, Role
from shiftboss_access import store
from shiftboss_access.store import TokenRow
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import InvalidArgument, NotFound, OutOfRange, PermissionDenied
from shiftboss_common.loops import Signal
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import to_micros

MAX_TITLE_CHARACTERS = 200
_BATCH = 1000
_DELIVERY_SECONDS = 1.0


def checked_role(role: int) -> int:
    if role not in (ROLE_OWNER, ROLE_VIEWER):
        raise InvalidArgument(
            "Tokens are issued for two roles only; set role to ROLE_OWNER or ROLE_VIEWER."
        )
    return role


def new_id() -> str:
    """Return a random id.

    A counter could repeat an id after this database is lost, while the services still remember that
    id as revoked.
    """
    return secrets.token_hex(6)


def checked_title(title: str) -> str:
    if len(title) > MAX_TITLE_CHARACTERS:
        raise InvalidArgument(
            f"The title is longer than {MAX_TITLE_CHARACTERS} characters; shorten it."
        )
    return title


def new_token(role: int, title: str, now: datetime) -> TokenRow:
    return TokenRow(id=new_id(), role=role, title=checked_title(title), create_time=to_micros(now))


def _not_found(token_id: str) -> NotFound:
    return NotFound(
        f'No token has the id "{one_line(token_id, 20)}"; `shiftboss token list` shows the ids.',
        reason="TOKEN_NOT_FOUND",
    )


class Tokens:
    def __init__(self, database: Database, signer: Signer, clock: Clock) -> None:
        self._database = database
        self._signer = signer
        self._clock = clock
        self._sent: dict[object, int] = {}  # The revision that each open watch has reached.
        self._progress = Signal()

    async def create(self, role: Role.ValueType, title: str, request_id: str | None) -> TokenRow:
        token = new_token(checked_role(role), title, self._clock.now())
        token.request_id = request_id
        return await self._database.write(lambda db: store.add(db, token))

    def secret(self, token: TokenRow) -> str:
        """Sign the token's claims, which gives the same secret every time."""
        return self._signer.sign(Caller(token.id, Role.ValueType(token.role), token.machine))

    async def page(self, after_seq: int, size: int) -> tuple[list[TokenRow], int | None]:
        """Return a page, and the cursor of the next page if there is one."""
        rows = await self._database.read(lambda db: store.page(db, after_seq, size + 1))
        return rows[:size], rows[size - 1].seq if len(rows) > size else None

    async def rename(self, token_id: str, title: str) -> TokenRow:
        checked_title(title)
        token = await self._database.write(lambda db: store.rename(db, token_id, title))
        if token is None:
            raise _not_found(token_id)
        return token

    async def revoke_for(self, caller: Caller, token_id: str) -> TokenRow:
        """Revoke a token on a caller's behalf.

        A viewer may revoke only its own device token. Any other kind of token may be shared.
        """
        if caller.role == ROLE_VIEWER and not (
            token_id == caller.token_id
            and await self._database.read(lambda db: store.is_device(db, token_id))
        ):
            raise PermissionDenied(
                "The role viewer may revoke only its own device's log-in; ask an owner."
            )
        return await self.revoke(token_id)

    async def revoke(self, token_id: str) -> TokenRow:
        now = to_micros(self._clock.now())
        token = await self._database.write(lambda db: store.revoke(db, token_id, now))
        if token is None:
            raise _not_found(token_id)
        assert token.revoke_revision is not None
        await self._until_sent(token.revoke_revision)
        return token

    async def revocations(self, revision: int) -> AsyncGenerator[tuple[list[str], int]]:
        """Yield batches of the ids revoked after a revision, each with its own revision."""
        if not 0 <= revision <= await self._database.read(store.latest_revision):
            raise OutOfRange(
                f"Revision {revision} is not one of this server's; watch again without one.",
                reason="REVISION_UNKNOWN",
            )
        watch, first = object(), True
        self._sent[watch] = revision
        try:
            while True:
                changed = self._database.changed.next()
                ids = await self._database.read(
                    partial(store.revoked_after, revision=revision, limit=_BATCH)
                )
                if ids or first:
                    revision, first = revision + len(ids), False
                    yield ids, revision
                    self._sent[watch] = revision
                    self._progress.fire()
                else:
                    await changed.wait()
        finally:
            del self._sent[watch]
            self._progress.fire()

    async def _until_sent(self, revision: int) -> None:
        """Wait until every watching service has been sent this revision.

        Otherwise the token could still work after RevokeToken has returned. The wait has a short
        timeout, so that a watcher that has stopped reading does not block the caller.
        """
        deadline = self._clock.awake_seconds() + _DELIVERY_SECONDS
        while any(sent < revision for sent in self._sent.values()):
            left = deadline - self._clock.awake_seconds()
            if not await self._clock.wait(self._progress.next(), left):
                return
