"""Exchanges an invitation for this home's credentials, for `join` and `login`."""

import sys
from dataclasses import replace

import grpc

from shiftboss.access.v1.invitations_pb2 import RedeemInvitationRequest, RedeemInvitationResponse
from shiftboss.access.v1.invitations_pb2_grpc import InvitationServiceStub
from shiftboss_cli.daemon.processes import PARTS, SERVER, holder
from shiftboss_cli.render.output import remark
from shiftboss_client.remote_errors import unreachable
from shiftboss_client.retries import Call, Retrier, new_key
from shiftboss_common.errors import FailedPrecondition, ShiftbossError, Unavailable
from shiftboss_common.home import Home, write_private
from shiftboss_common.rpc.invitations import read_invitation
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.text.toml_files import decode_text

# Longer than gRPC's 20 s connect timeout, so that a blocked port is not taken for a lost response.
_CALL_SECONDS = 30
_LONGEST_INPUT = 1 << 16
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def invitation_in(argument: str) -> Remote:
    """Parse an invitation. A dash reads standard input, which keeps it out of the process list."""
    if argument == "-":
        argument = decode_text(sys.stdin.buffer.read(_LONGEST_INPUT), "The invitation")
    return read_invitation(argument)


def redeem(home: Home, invited: Remote, machine: str, *, join: bool) -> RedeemInvitationResponse:
    """Redeem the invitation and store the credentials. After any failure it is safe to repeat."""
    home.create()
    _check_unattached(home, invited)
    # Store the request id before the call, since only the same id can fetch a lost response.
    attempt = home.path / "invitation.attempt"
    write_private(attempt, new_key().encode(), replace=False)
    request = RedeemInvitationRequest(machine=machine, join=join, request_id=attempt.read_text())
    answer = _call(invited, request)
    if answer.login_token:
        replace(invited, token=answer.login_token).write(home.login)
    if answer.machine_token:
        replace(invited, token=answer.machine_token, machine=answer.machine).write(home.membership)
    attempt.unlink(missing_ok=True)
    return answer


def _check_unattached(home: Home, invited: Remote) -> None:
    if any(holder(home, name) for name in (SERVER, *PARTS)):
        raise FailedPrecondition(
            f"A server of its own is running in {home.path}; use the invitation on another machine,"
            " or first run `shiftboss down`, or set SHIFTBOSS_HOME to another folder."
        )
    for path, command in ((home.membership, "leave"), (home.login, "logout")):
        if (former := Remote.read(path)) and not former.is_same_server(invited):
            raise FailedPrecondition(
                f"This home belongs to another server, at {former.address}; first run"
                f" `shiftboss {command}`, or set SHIFTBOSS_HOME to another folder."
            )


def _call(invited: Remote, request: RedeemInvitationRequest) -> RedeemInvitationResponse:
    bearer = (("authorization", f"Bearer {invited.token}"),)
    try:
        with invited.dial() as channel:
            stub = InvitationServiceStub(channel)

            def attempt(timeout: float | None) -> RedeemInvitationResponse:
                return stub.RedeemInvitation(request, metadata=bearer, timeout=timeout)

            call = Call("access", "RedeemInvitation", request, _CALL_SECONDS, attempt)
            answer: RedeemInvitationResponse = Retrier(remark).call(call)
            return answer
    except grpc.RpcError as error:
        reason = reason_of(error)
        if reason == "TOKEN_INVALID":
            raise FailedPrecondition(
                f"The server at {invited.address} did not issue that invitation; get a new one by"
                " running `shiftboss invite` there."
            ) from None
        if reason or error.code() not in _NO_ANSWER:
            raise ShiftbossError(error.details() or error.code().name) from None
        raise Unavailable(unreachable(invited, error)) from None
