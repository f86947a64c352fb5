"""Enrols and removes passkeys, and verifies their assertions.

Each operation is one transaction, so a rejected request consumes no challenge or grant, and none is
consumed twice.
"""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from sqlalchemy import Connection

from shiftboss.access.v1.passkey_pb2 import Challenge, PasskeyGrant
from shiftboss_access import ceremonies, passkey_store
from shiftboss_access.ceremonies import refusal
from shiftboss_access.origins import checked_origin, host_of
from shiftboss_access.passkey_store import PasskeyRow, TicketRow
from shiftboss_access.tokens import checked_title, new_id
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import (
    AlreadyExists,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
)
from shiftboss_common.text.plain import listing, one_line
from shiftboss_common.times import to_micros, to_timestamp

T = TypeVar("T")
Purpose = tuple[str, str]  # The kind of operation, and its target.

GRANT_LIFETIME = timedelta(minutes=10)
MAX_PASSKEYS = 50
_ENROLMENT: Purpose = ("enrol", "")
_GRANT: Purpose = ("grant", "")


class Passkeys:
    def __init__(
        self, database: Database, clock: Clock, origins: Callable[[], Sequence[str]]
    ) -> None:
        self._database = database
        self._clock = clock
        self._origins = origins

    async def listed(self) -> tuple[list[PasskeyRow], Sequence[str]]:
        """Return the passkeys, and the origins at which passkeys work."""
        return await self._database.read(lambda db: (passkey_store.passkeys(db), self._origins()))

    async def transact(self, work: Callable[["Keyring"], T]) -> T:
        return await self._database.write(
            lambda db: work(Keyring(db, self._clock.now(), self._origins()))
        )


class Keyring:
    """The operations on passkeys, within one database transaction."""

    def __init__(self, db: Connection, now: datetime, origins: Sequence[str]) -> None:
        self._db = db
        self._now = now
        self._origins = origins
        self._passkeys = passkey_store.passkeys(db)

    def begin_enrolment(self, origin: str, grant: str) -> Challenge:
        self._authorize_enrolment(checked_origin(origin, self._origins), grant)
        return self._challenge(_ENROLMENT, origin, ceremonies.creation_options)

    def enrol(self, title: str, response: str, grant: str) -> PasskeyRow:
        challenge, _ = ceremonies.unverified_claims(response, enrolling=True)
        origin = self._consume(challenge, _ENROLMENT)
        # Check again. Otherwise a challenge that was issued while no passkey existed could still
        # enrol one without a grant after the first is enrolled.
        if ticket := self._authorize_enrolment(origin, grant):
            passkey_store.consume(self._db, ticket)
        credential_id, public_key, count = ceremonies.verify_creation(response, challenge, origin)
        if any(passkey.credential_id == credential_id for passkey in self._passkeys):
            raise AlreadyExists("That passkey is enrolled already; use another device or key.")
        passkey = PasskeyRow(
            id=new_id(),
            title=checked_title(title).strip() or "Passkey",
            host=host_of(origin),
            credential_id=credential_id,
            public_key=public_key,
            sign_count=count,
            create_time=to_micros(self._now),
        )
        passkey_store.add_passkey(self._db, passkey)
        return passkey

    def grant_challenge(self, target_origin: str, origin: str) -> Challenge:
        return self.create_challenge(self._grant_purpose(target_origin), origin)

    def grant(self, target_origin: str, assertion: str) -> PasskeyGrant:
        self.confirm(self._grant_purpose(target_origin), assertion)
        # Secret masking recognizes a grant by this prefix.
        code = f"shiftboss_grant_{secrets.token_urlsafe(24)}"
        until = self._issue(code.encode(), _GRANT, target_origin, GRANT_LIFETIME)
        return PasskeyGrant(code=code, origin=target_origin, expire_time=to_timestamp(until))

    def removal_challenge(self, id: str, origin: str) -> Challenge:
        return self.create_challenge(self._removal_purpose(id), origin)

    def remove(self, id: str, assertion: str) -> None:
        self.confirm(self._removal_purpose(id), assertion)
        passkey_store.remove_passkeys(self._db, [id])

    def create_challenge(self, purpose: Purpose, origin: str) -> Challenge:
        self._require_any()
        usable = [known for known in self._origins if self._at(known)]
        if origin and checked_origin(origin, self._origins) not in usable and usable:
            raise FailedPrecondition(
                f"No passkey was made for {host_of(origin)}. Confirm this at {usable[0]}, where you"
                " can also add one for here, under Settings.",
                reason="PASSKEY_MISSING",
            )
        if not usable:
            hosts = listing(sorted({passkey.host for passkey in self._passkeys}))
            raise FailedPrecondition(
                f"The passkeys were made for {hosts}, where the dashboard is not served now; serve"
                " it there again, or start over with `shiftboss passkey reset`.",
                reason="PASSKEY_MISSING",
            )
        return self._challenge(purpose, origin or usable[0], ceremonies.request_options)

    def confirm(self, purpose: Purpose, assertion: str) -> PasskeyRow:
        """Verify an assertion, consume its challenge, and return the passkey that signed."""
        self._require_any()
        challenge, credential_id = ceremonies.unverified_claims(assertion)
        origin = self._consume(challenge, purpose)
        passkey = next((p for p in self._at(origin) if p.credential_id == credential_id), None)
        if passkey is None:
            raise refusal(f"that passkey is not enrolled for {host_of(origin)}")
        passkey.sign_count = ceremonies.verify_assertion(assertion, challenge, origin, passkey)
        passkey.use_time = to_micros(self._now)
        passkey_store.record_use(self._db, passkey)
        return passkey

    def _at(self, origin: str) -> list[PasskeyRow]:
        return [passkey for passkey in self._passkeys if passkey.host == host_of(origin)]

    def _require_any(self) -> None:
        if not self._passkeys:
            raise FailedPrecondition(
                "This takes a passkey, and none is enrolled. Run `shiftboss open`, and add one"
                " under Settings.",
                reason="PASSKEY_MISSING",
            )

    def _grant_purpose(self, target_origin: str) -> Purpose:
        return "vouch", checked_origin(target_origin, self._origins)

    def _removal_purpose(self, id: str) -> Purpose:
        if id not in (passkey.id for passkey in self._passkeys):
            raise NotFound(
                f'No passkey has the id "{one_line(id, 20)}"; `shiftboss passkey list` has them.',
                reason="PASSKEY_NOT_FOUND",
            )
        if len(self._passkeys) == 1:
            raise FailedPrecondition(
                "That is the last passkey, and without it any owner's token could enrol its own."
                " Add another first.",
                reason="PASSKEY_LAST",
            )
        return "remove", id

    def _authorize_enrolment(self, origin: str, grant: str) -> TicketRow | None:
        """Check that enrolment is allowed, and return the grant. The first passkey needs none."""
        if len(self._passkeys) >= MAX_PASSKEYS:
            raise ResourceExhausted(f"There can be {MAX_PASSKEYS} passkeys; remove one first.")
        if not self._passkeys:
            return None
        ticket = self._ticket(grant.encode())
        if not ticket or (ticket.purpose, ticket.origin) != (_digest_of(_GRANT), origin):
            cause = "That link was used, has expired or is for another address. " if grant else ""
            raise PermissionDenied(
                f"{cause}A passkey that is enrolled must vouch for a further one; add it under"
                " Settings, in a browser that has one.",
                reason="PASSKEY_GRANT_REFUSED",
            )
        return ticket

    def _challenge(
        self, purpose: Purpose, origin: str, options: Callable[[bytes, str, list[PasskeyRow]], str]
    ) -> Challenge:
        value = secrets.token_bytes(32)
        until = self._issue(value, purpose, origin, ceremonies.LIFETIME)
        text = options(value, origin, self._at(origin))
        return Challenge(options_json=text, origin=origin, expire_time=to_timestamp(until))

    def _issue(self, value: bytes, purpose: Purpose, origin: str, lifetime: timedelta) -> datetime:
        ticket = TicketRow(
            digest=hashlib.sha256(value).digest(),
            purpose=_digest_of(purpose),
            origin=origin,
            expire_time=to_micros(self._now + lifetime),
        )
        passkey_store.add_ticket(self._db, ticket, to_micros(self._now))
        return self._now + lifetime

    def _ticket(self, value: bytes) -> TicketRow | None:
        return passkey_store.ticket(self._db, hashlib.sha256(value).digest(), to_micros(self._now))

    def _consume(self, challenge: bytes, purpose: Purpose) -> str:
        """Consume a challenge, and return the origin that it was issued for."""
        ticket = self._ticket(challenge)
        if ticket is None or ticket.origin not in self._origins:
            raise refusal("its challenge was used already, has expired or is not this server's")
        if ticket.purpose != _digest_of(purpose):
            raise refusal("it was given for another change")
        passkey_store.consume(self._db, ticket)
        return ticket.origin


def forget_all(db: Connection) -> int:
    """Remove every passkey, and return how many there were. No RPC calls this."""
    ids = [passkey.id for passkey in passkey_store.passkeys(db)]
    passkey_store.remove_passkeys(db, ids)
    return len(ids)


def _digest_of(purpose: Purpose) -> bytes:
    return hashlib.sha256(":".join(purpose).encode()).digest()
