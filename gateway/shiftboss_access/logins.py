"""One-time codes, each of which logs one device in."""

from datetime import timedelta

from sqlalchemy import Connection

from shiftboss.access.v1.access_pb2 import LoginCode
from shiftboss.access.v1.roles_pb2 import ROLE_INVITED, ROLE_OWNER, Role
from shiftboss_access import store
from shiftboss_access.store import LoginCodeRow, TokenRow
from shiftboss_access.tokens import checked_role, new_id, new_token
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import Unauthenticated
from shiftboss_common.times import to_micros, to_timestamp

LIFETIME = timedelta(minutes=10)


class Logins:
    """Issues and redeems log-in codes.

    A code is itself a signed token, so the gateway needs no token of its own to redeem one.
    """

    def __init__(self, database: Database, signer: Signer, clock: Clock, public_url: str) -> None:
        self._database = database
        self._signer = signer
        self._clock = clock
        self._public_url = public_url

    async def issue(self, role: Role.ValueType, issuer: Caller) -> LoginCode:
        role, now = role or ROLE_OWNER, self._clock.now()
        row = LoginCodeRow(
            id=new_id(),
            role=checked_role(role),
            issuer=issuer.token_id,
            expire_time=to_micros(now + LIFETIME),
        )
        await self._database.write(lambda db: store.add_code(db, row, to_micros(now)))
        code = self._signer.sign(Caller(row.id, ROLE_INVITED))
        return LoginCode(
            role=role,
            code=code,
            expire_time=to_timestamp(now + LIFETIME),
            public_url=self._public_url,
        )

    async def redeem(self, bearer: Caller, title: str) -> TokenRow:
        now = self._clock.now()

        def exchange(db: Connection) -> TokenRow:
            role = store.use_code(db, bearer.token_id, to_micros(now))
            if role is None:
                raise Unauthenticated(
                    "That log-in link was used already or has expired; get a new one with"
                    " `shiftboss open`.",
                    reason="LOGIN_CODE_SPENT",
                )
            token = new_token(role, title, now)
            token.device = True
            return store.add(db, token)

        return await self._database.write(exchange)
