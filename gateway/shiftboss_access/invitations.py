"""Invitations, each of which lets one machine join or log in."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from shiftboss.access.v1.invitations_pb2 import (
    Invitation,
    RedeemInvitationRequest,
    RedeemInvitationResponse,
)
from shiftboss.access.v1.roles_pb2 import ROLE_INVITED, ROLE_MACHINE, Role
from shiftboss_access import invitation_store, store
from shiftboss_access.invitation_store import InvitationRow
from shiftboss_access.store import TokenRow
from shiftboss_access.tokens import Tokens, checked_role, new_id, new_token
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    Unauthenticated,
)
from shiftboss_common.rpc.invitations import write_invitation
from shiftboss_common.rpc.remote import Address, Remote
from shiftboss_common.rpc.requests import request_id
from shiftboss_common.settings import checked_name
from shiftboss_common.times import to_micros, to_timestamp

LIFETIME = timedelta(hours=1)
# Rows are kept this long after expiry, so that a client that lost the response can retry.
_RETENTION = timedelta(days=7)
_HINT = "get a new one by running `shiftboss invite` on the server."


@dataclass(frozen=True)
class ServerInfo:
    """The server's name and addresses, for invitations and log-in links."""

    own_machine: str = ""
    # Returns how to reach the server, at the requested address if there is one. None if the server
    # listens only on loopback.
    remote: Callable[[Address | None], Remote] | None = None
    public_url: str = ""


class Invitations:
    """Issues and redeems invitations. Like a log-in code, an invitation holds a signed token."""

    def __init__(
        self,
        database: Database,
        tokens: Tokens,
        signer: Signer,
        clock: Clock,
        server_info: ServerInfo,
    ) -> None:
        self._database = database
        self._tokens = tokens
        self._signer = signer
        self._clock = clock
        self._server_info = server_info

    async def issue(self, wanted: Invitation, issuer: Caller) -> Invitation:
        if not (wanted.join or wanted.login_role):
            raise InvalidArgument("That invitation allows nothing; set join, login_role or both.")
        server, now = self._server(wanted.address), self._clock.now()
        row = InvitationRow(
            id=new_id(),
            joins=wanted.join,
            login_role=wanted.login_role and checked_role(wanted.login_role),
            issuer=issuer.token_id,
            expire_time=to_micros(now + LIFETIME),
        )
        forgotten = to_micros(now - _RETENTION)
        await self._database.write(lambda db: invitation_store.add(db, row, forgotten))
        code = self._signer.sign(Caller(row.id, ROLE_INVITED))
        return Invitation(
            join=wanted.join,
            login_role=wanted.login_role,
            address=server.address,
            text=write_invitation(replace(server, token=code)),
            expire_time=to_timestamp(now + LIFETIME),
        )

    async def redeem(
        self, bearer: Caller, request: RedeemInvitationRequest
    ) -> RedeemInvitationResponse:
        try:
            checked_name(request.machine)
        except ValueError as error:
            raise InvalidArgument(f"{error}.") from None
        # Only a hash is stored: the request id and the invitation together can fetch the tokens
        # again, and the database must hold no secret.
        attempt = hashlib.sha256((request_id(request.request_id) or new_id()).encode()).hexdigest()
        now = self._clock.now()

        def exchange(db: Connection) -> list[TokenRow]:
            invitation = invitation_store.get(db, bearer.token_id)
            if invitation and invitation.attempt:
                return _tokens_for_retry(db, invitation, attempt)
            if not invitation or invitation.expire_time <= to_micros(now):
                message = f"That invitation has expired, as each does after an hour; {_HINT}"
                raise Unauthenticated(message, reason="INVITATION_EXPIRED")
            _check_use(db, invitation, request)
            if request.join:
                self._check_name_free(db, request.machine)
            invitation_store.consume(db, invitation.id, attempt)
            return [store.add(db, token) for token in _tokens_for(invitation, request, now)]

        response = RedeemInvitationResponse(machine=request.machine)
        for token in await self._database.write(exchange):
            if token.role == ROLE_MACHINE:
                response.machine, response.machine_token = token.machine, self._tokens.secret(token)
            else:
                response.login_token = self._tokens.secret(token)
                response.login_role = Role.ValueType(token.role)
        return response

    async def revoke_machine(self, name: str) -> list[str]:
        held = await self._database.read(invitation_store.tokens_of_machines)
        # Revoke the log-in token last: it may be the caller's, and revoking it ends the call.
        mine = sorted((t for t in held if t.machine == name), key=lambda t: t.role != ROLE_MACHINE)
        return [(await self._tokens.revoke(token.id)).id for token in mine]

    def _server(self, address: str) -> Remote:
        if not self._server_info.remote:
            raise FailedPrecondition(
                "The server listens only on loopback, where no other machine can reach it; set"
                ' listen = "0.0.0.0" under [server] in config.toml, or give `shiftboss up` the flag'
                " --listen, and restart it.",
                reason="NOT_LISTENING",
            )
        try:
            asked = Address.to_dial(address) if address else None
        except ValueError as error:
            raise InvalidArgument(f"The address will not do: {error}.") from None
        return self._server_info.remote(asked)

    def _check_name_free(self, db: Connection, name: str) -> None:
        """Raise if a machine has this name. Case is ignored, to avoid confusable names."""
        joined = (
            t.machine for t in invitation_store.tokens_of_machines(db) if t.role == ROLE_MACHINE
        )
        for other in (self._server_info.own_machine, *joined):
            if other.casefold() == name.casefold():
                whose = (
                    "the server's own machine; choose another with --name."
                    if other == self._server_info.own_machine
                    else "a machine of the fleet; choose another with --name, or free it with"
                    f" `shiftboss machines remove {other}`."
                )
                raise AlreadyExists(
                    f"The name {other} is taken by {whose} The invitation is still good.",
                    reason="MACHINE_NAME_TAKEN",
                )


def _tokens_for_retry(db: Connection, invitation: InvitationRow, attempt: str) -> list[TokenRow]:
    """Return the same tokens to a retry of the request that redeemed the invitation, or raise."""
    tokens = invitation_store.tokens_issued_for(db, invitation.id)
    if invitation.attempt != attempt or any(token.revoke_time for token in tokens):
        message = f"That invitation was used already, and each works once; {_HINT}"
        raise Unauthenticated(message, reason="INVITATION_USED")
    return tokens


def _check_use(db: Connection, invitation: InvitationRow, request: RedeemInvitationRequest) -> None:
    if invitation_store.is_revoked(db, invitation.issuer):
        message = f"That invitation was made with a token that is now revoked; {_HINT}"
        raise Unauthenticated(message, reason="INVITATION_REVOKED")
    if request.join and not invitation.joins:
        raise FailedPrecondition(
            "That invitation only logs in; give it to `shiftboss login`, or get one for this"
            " machine with `shiftboss invite --with-login`."
        )
    if not (request.join or invitation.login_role):
        raise FailedPrecondition(
            "That invitation only joins a machine; give it to `shiftboss join`, or get one for a"
            " log-in with `shiftboss invite --role owner`."
        )


def _tokens_for(
    invitation: InvitationRow, request: RedeemInvitationRequest, now: datetime
) -> list[TokenRow]:
    tokens = []
    if request.join:
        tokens.append(new_token(ROLE_MACHINE, f"The runner on {request.machine}", now))
    if invitation.login_role:
        title = f"The command line on {request.machine}"
        tokens.append(login := new_token(invitation.login_role, title, now))
        login.device = True
    for token in tokens:
        token.invitation, token.machine = invitation.id, request.machine if request.join else ""
    return tokens
