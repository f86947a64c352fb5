"""AccessService over gRPC."""

import contextlib
from collections.abc import AsyncIterator

from shiftboss.access.v1 import access_pb2, access_pb2_grpc
from shiftboss.access.v1.roles_pb2 import Role
from shiftboss_access.logins import Logins
from shiftboss_access.passkey_servicer import PasskeyMethods
from shiftboss_access.passkeys import Passkeys
from shiftboss_access.store import TokenRow
from shiftboss_access.tokens import Tokens
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.requests import page_size, read_page_token, request_id, write_page_token
from shiftboss_common.times import from_micros, to_timestamp

_LIST = "tokens"


class AccessServicer(PasskeyMethods, access_pb2_grpc.AccessServiceServicer):
    def __init__(self, tokens: Tokens, logins: Logins, passkeys: Passkeys) -> None:
        self._tokens = tokens
        self._logins = logins
        self._passkeys = passkeys

    async def CreateToken(
        self, request: access_pb2.CreateTokenRequest, context: Context
    ) -> access_pb2.Token:
        token = await self._tokens.create(
            request.token.role, request.token.title, request_id(request.request_id)
        )
        return _to_proto(token, self._tokens.secret(token))

    async def ListTokens(
        self, request: access_pb2.ListTokensRequest, context: Context
    ) -> access_pb2.ListTokensResponse:
        [after] = read_page_token(request.page_token, [int], _LIST) or [0]
        tokens, last = await self._tokens.page(after, page_size(request.page_size))
        return access_pb2.ListTokensResponse(
            tokens=map(_to_proto, tokens),
            next_page_token=write_page_token([last], _LIST) if last else "",
        )

    async def RenameToken(
        self, request: access_pb2.RenameTokenRequest, context: Context
    ) -> access_pb2.Token:
        return _to_proto(await self._tokens.rename(request.id, request.title))

    async def RevokeToken(
        self, request: access_pb2.RevokeTokenRequest, context: Context
    ) -> access_pb2.Token:
        return _to_proto(await self._tokens.revoke_for(current_caller(), request.id))

    async def CreateLoginCode(
        self, request: access_pb2.CreateLoginCodeRequest, context: Context
    ) -> access_pb2.LoginCode:
        return await self._logins.issue(request.login_code.role, current_caller())

    async def RedeemLoginCode(
        self, request: access_pb2.RedeemLoginCodeRequest, context: Context
    ) -> access_pb2.Token:
        token = await self._logins.redeem(current_caller(), request.title)
        return _to_proto(token, self._tokens.secret(token))

    async def WatchRevocations(
        self, request: access_pb2.WatchRevocationsRequest, context: Context
    ) -> AsyncIterator[access_pb2.WatchRevocationsResponse]:
        async with contextlib.aclosing(self._tokens.revocations(request.after_revision)) as batches:
            async for ids, revision in batches:
                yield access_pb2.WatchRevocationsResponse(token_ids=ids, revision=revision)


def _to_proto(token: TokenRow, secret: str = "") -> access_pb2.Token:
    revoked = token.revoke_time
    return access_pb2.Token(
        id=token.id,
        role=Role.ValueType(token.role),
        title=token.title,
        secret=secret,
        device=token.device,
        create_time=to_timestamp(from_micros(token.create_time)),
        revoke_time=None if revoked is None else to_timestamp(from_micros(revoked)),
    )
