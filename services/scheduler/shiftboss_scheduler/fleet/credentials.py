"""What orders carry when they go to a machine other than the server's own."""

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss_common.auth.tokens import Caller, Signer


def stamped(orders: ConnectResponse, machine: Caller, signer: Signer) -> ConnectResponse:
    """Add the time, since its clock may be off, and for each run a ticket to show to chat."""
    if machine.has_joined:
        orders.send_time.GetCurrentTime()
        for given in orders.assignments:
            given.ticket = signer.ticket(machine.subject, given.task.conversation_id, given.run)
    return orders
