"""InvitationService over gRPC."""

from shiftboss.access.v1 import invitations_pb2 as pb
from shiftboss.access.v1 import invitations_pb2_grpc
from shiftboss_access.invitations import Invitations
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.loops import shielded
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.rpc.serving import Binding


def invitation_binding(invitations: Invitations) -> Binding:
    add = invitations_pb2_grpc.add_InvitationServiceServicer_to_server
    return Binding(InvitationServicer(invitations), add, pb.DESCRIPTOR)


class InvitationServicer(invitations_pb2_grpc.InvitationServiceServicer):
    def __init__(self, invitations: Invitations) -> None:
        self._invitations = invitations

    async def CreateInvitation(
        self, request: pb.CreateInvitationRequest, context: Context
    ) -> pb.Invitation:
        return await self._invitations.issue(request.invitation, current_caller())

    async def RedeemInvitation(
        self, request: pb.RedeemInvitationRequest, context: Context
    ) -> pb.RedeemInvitationResponse:
        return await self._invitations.redeem(current_caller(), request)

    async def RevokeMachine(
        self, request: pb.RevokeMachineRequest, context: Context
    ) -> pb.RevokeMachineResponse:
        # Shielded, so that a caller's disconnect cannot leave some of the tokens unrevoked.
        revoked = await shielded(self._invitations.revoke_machine(request.machine))
        return pb.RevokeMachineResponse(token_ids=revoked)
