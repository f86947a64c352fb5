import json

import click
import grpc

from shiftboss.access.v1.access_pb2 import RevokeTokenRequest
from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.remote import Remote

_CALL_SECONDS = 10


@subcommand("logout", "shiftboss logout")
@pass_client
def command(client: Client) -> None:
    """Revoke and forget this machine's log-in to another's server. Its runner goes on."""
    from shiftboss_common.auth.tokens import unverified_caller

    if not (server := Remote.read(client.home.login)):
        raise FailedPrecondition("This machine is logged in to no server; there is nothing to end.")
    caller = unverified_caller(server.token)
    left = caller.token_id if caller and not _revoke(server, caller.token_id) else ""
    client.home.login.unlink()
    if wants_json():
        click.echo(json.dumps({"server": server.address, "revoked": not left}))
        return
    remark(f"Logged out of {server.address}.")
    if left:  # The server could not be reached.
        remark(
            f"Its token is forgotten but not revoked; an owner can: shiftboss token revoke {left}"
        )


def _revoke(server: Remote, id: str) -> bool:
    """Revoke the log-in using its own token, ignoring SHIFTBOSS_TOKEN. Return True on success."""
    bearer = (("authorization", f"Bearer {server.token}"),)
    try:
        with server.dial() as channel:
            stub = AccessServiceStub(channel)
            stub.RevokeToken(RevokeTokenRequest(id=id), metadata=bearer, timeout=_CALL_SECONDS)
    except grpc.RpcError as error:  # Revoking a token ends its calls, this one included.
        return error.code() == grpc.StatusCode.UNAUTHENTICATED
    return True
