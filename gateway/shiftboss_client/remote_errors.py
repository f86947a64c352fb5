"""Explains why a call to a server on another machine failed."""

import os

import grpc

from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote

_TOKEN_VARIABLES = ("SHIFTBOSS_TOKEN", "SHIFTBOSS_TOKEN_FILE")


def explain_remote(server: Remote, error: grpc.RpcError, ours: bool) -> str:
    """Return a sentence, or "" if the cause does not lie in the server being remote."""
    match error.code():
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.DEADLINE_EXCEEDED if not ours:
            return unreachable(server, error)
        case grpc.StatusCode.UNIMPLEMENTED if not ours:
            return f"The server at {server.address} is too old for this command; upgrade it."
        case grpc.StatusCode.UNAUTHENTICATED if reason_of(error) == "TOKEN_SUSPENDED":
            return ""  # The server's own message says what to do.
        case grpc.StatusCode.UNAUTHENTICATED if not any(map(os.environ.get, _TOKEN_VARIABLES)):
            return (
                f"The log-in to {server.address} has ended; give `shiftboss login` a new invitation"
                " from `shiftboss invite --role owner` on the server."
            )
    return ""


def unreachable(server: Remote, error: grpc.RpcError) -> str:
    """Explain a failed connection. gRPC gives the cause only in the error's text."""
    details = (error.details() or "").lower()
    if any(sign in details for sign in ("certificate_verify_failed", "hostname verification")):
        expired = "expired" in details or "not yet valid" in details
        return (
            f"The certificate of the server at {server.address} is not valid at this time; check"
            " this machine's date, and the certificate's."
            if expired
            else f"The server at {server.address} is not the one that the invitation pins, so"
            " nothing was sent to it; check the address, or get a new invitation from that server."
        )
    if "wrong_version_number" in details:
        return (
            f"What answers at {server.address} does not speak TLS, so nothing was sent to it; the"
            " port must be the one that the server has for --listen."
        )
    return (
        f"The server does not answer at {server.address}; check that it is up with --listen, and"
        " that this machine can reach that address."
    )
