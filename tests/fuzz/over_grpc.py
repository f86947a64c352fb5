"""Sends generated messages straight to every public RPC."""

import grpc
from google.protobuf import message_factory

from shiftboss_gateway.contracts import Contracts, roles
from tests.fuzz.effort import trials
from tests.fuzz.messages import Maker
from tests.fuzz.misfits import damaged
from tests.support.checks import PATIENCE_SECONDS

_ROUNDS = 40
_FAULTS = ("INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "DATA_LOSS", "UNIMPLEMENTED", "CANCELLED")


def send_all(target, known, tally):
    rpcs = Contracts.installed().methods
    for random in trials(_ROUNDS):
        known.refresh()
        for rpc in random.sample(rpcs, len(rpcs)):
            request = Maker(rpc, known, random).request()
            content = request.SerializeToString()
            if random.random() < 0.05:
                content = damaged(content, random)
            confined = "orchestrator" in roles(rpc) and random.random() < 0.25
            role = "orchestrator" if confined else roles(rpc)[0]
            status, words, reply = _call(target, rpc, role, content)
            known.note_page_token(rpc.name, getattr(reply, "next_page_token", ""))
            tally.count(rpc.name, status)
            if status in _FAULTS or (status, role) == ("UNAUTHENTICATED", "owner"):
                tally.fault(rpc.name, f"{status}: {words}", f"As {role}: {request}")


def _call(target, rpc, role, content):
    """Make one call. Only a stream's first reply is read, which must come at once."""
    replies = target.channel.stream_stream(f"/{rpc.containing_service.full_name}/{rpc.name}")(
        iter([content]),
        metadata=[("authorization", f"Bearer {target.token(role, rpc.name)}")],
        timeout=PATIENCE_SECONDS,
    )
    try:
        reply = next(replies, b"")
    except grpc.RpcError as error:
        return error.code().name, error.details(), None
    finally:
        replies.cancel()
    return "OK", "", message_factory.GetMessageClass(rpc.output_type).FromString(reply)
