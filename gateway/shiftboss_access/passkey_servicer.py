"""The passkey RPCs: those of AccessService, and the ChallengeService for other services."""

from google.protobuf.empty_pb2 import Empty

from shiftboss.access.v1 import passkey_pb2 as pb
from shiftboss.internal.access.v1 import challenges_pb2, challenges_pb2_grpc
from shiftboss_access.passkey_store import PasskeyRow
from shiftboss_access.passkeys import MAX_PASSKEYS, Passkeys
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.requests import page_size, read_page_token, write_page_token
from shiftboss_common.rpc.serving import Binding
from shiftboss_common.times import from_micros, to_timestamp

_LIST = "passkeys"
# The kind of purpose for other services' challenges. It keeps an assertion for one of those from
# authorizing a change to the passkeys themselves.
_SERVICE = "service"


class PasskeyMethods:
    _passkeys: Passkeys

    async def ListPasskeys(
        self, request: pb.ListPasskeysRequest, context: Context
    ) -> pb.ListPasskeysResponse:
        size = page_size(request.page_size, default=MAX_PASSKEYS)
        [after] = read_page_token(request.page_token, [int], _LIST) or [0]
        passkeys, origins = await self._passkeys.listed()
        rest = [passkey for passkey in passkeys if passkey.seq > after]
        more = write_page_token([rest[size - 1].seq or 0], _LIST) if rest[size:] else ""
        return pb.ListPasskeysResponse(
            passkeys=map(_to_proto, rest[:size]), next_page_token=more, origins=origins
        )

    async def BeginPasskey(self, request: pb.BeginPasskeyRequest, context: Context) -> pb.Challenge:
        return await self._passkeys.transact(
            lambda keys: keys.begin_enrolment(request.origin, request.grant)
        )

    async def CreatePasskey(self, request: pb.CreatePasskeyRequest, context: Context) -> pb.Passkey:
        return await self._passkeys.transact(
            lambda keys: _to_proto(keys.enrol(request.title, request.credential, request.grant))
        )

    async def DeletePasskey(self, request: pb.DeletePasskeyRequest, context: Context) -> Empty:
        await self._passkeys.transact(lambda keys: keys.remove(request.id, request.assertion))
        return Empty()

    async def CreatePasskeyChallenge(
        self, request: pb.CreatePasskeyChallengeRequest, context: Context
    ) -> pb.Challenge:
        if request.HasField("grant_origin"):
            return await self._passkeys.transact(
                lambda keys: keys.grant_challenge(request.grant_origin, request.origin)
            )
        if request.HasField("delete_passkey"):
            return await self._passkeys.transact(
                lambda keys: keys.removal_challenge(request.delete_passkey, request.origin)
            )
        raise InvalidArgument("Say what is to be confirmed: set grant_origin or delete_passkey.")

    async def CreatePasskeyGrant(
        self, request: pb.CreatePasskeyGrantRequest, context: Context
    ) -> pb.PasskeyGrant:
        return await self._passkeys.transact(
            lambda keys: keys.grant(request.origin, request.assertion)
        )


class ChallengeServicer(challenges_pb2_grpc.ChallengeServiceServicer):
    def __init__(self, passkeys: Passkeys) -> None:
        self._passkeys = passkeys

    async def CreateChallenge(
        self, request: challenges_pb2.CreateChallengeRequest, context: Context
    ) -> pb.Challenge:
        return await self._passkeys.transact(
            lambda keys: keys.create_challenge((_SERVICE, request.purpose), request.origin)
        )

    async def RedeemChallenge(
        self, request: challenges_pb2.RedeemChallengeRequest, context: Context
    ) -> pb.Passkey:
        return await self._passkeys.transact(
            lambda keys: _to_proto(keys.confirm((_SERVICE, request.purpose), request.assertion))
        )


def challenge_binding(passkeys: Passkeys) -> Binding:
    add = challenges_pb2_grpc.add_ChallengeServiceServicer_to_server
    return Binding(ChallengeServicer(passkeys), add, challenges_pb2.DESCRIPTOR)


def _to_proto(passkey: PasskeyRow) -> pb.Passkey:
    used = passkey.use_time
    return pb.Passkey(
        id=passkey.id,
        title=passkey.title,
        host=passkey.host,
        create_time=to_timestamp(from_micros(passkey.create_time)),
        use_time=None if used is None else to_timestamp(from_micros(used)),
    )
