"""Assembles the access service."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from shiftboss.access.v1 import access_pb2, access_pb2_grpc
from shiftboss_access.invitation_servicer import invitation_binding
from shiftboss_access.invitations import Invitations, ServerInfo
from shiftboss_access.logins import Logins
from shiftboss_access.passkey_servicer import challenge_binding
from shiftboss_access.passkeys import Passkeys
from shiftboss_access.servicer import AccessServicer
from shiftboss_access.store import MIGRATIONS
from shiftboss_access.tokens import Tokens
from shiftboss_common.auth.tokens import Signer
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home
from shiftboss_common.rpc.serving import Binding, Service


@contextlib.asynccontextmanager
async def open_access(
    home: Home,
    signer: Signer,
    clock: Clock,
    origins: Callable[[], Sequence[str]] = tuple,
    server_info: ServerInfo | None = None,
) -> AsyncIterator[Service]:
    """Open the database and yield the service. `origins` returns the origins for passkeys."""
    async with open_database(home.database("access"), MIGRATIONS) as database:
        tokens, server_info = Tokens(database, signer, clock), server_info or ServerInfo()
        invitations = Invitations(database, tokens, signer, clock, server_info)
        passkeys = Passkeys(database, clock, origins)
        logins = Logins(database, signer, clock, server_info.public_url)
        servicer = AccessServicer(tokens, logins, passkeys)
        add = access_pb2_grpc.add_AccessServiceServicer_to_server
        yield Service(
            [
                Binding(servicer, add, access_pb2.DESCRIPTOR),
                invitation_binding(invitations),
                challenge_binding(passkeys),
            ]
        )
