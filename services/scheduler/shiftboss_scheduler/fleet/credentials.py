"""Adds credentials to the orders for machines other than the server's own."""

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss_common.auth.tokens import Caller, Signer


def with_credentials(orders: ConnectResponse, machine: Caller, signer: Signer) -> ConnectResponse:
    """Add the server's time, as the machine's clock may be off, and a chat ticket for each run."""
    if machine.has_joined:
        orders.send_time.GetCurrentTime()
        for given in orders.assignments:
            given.ticket = signer.ticket(machine.subject, given.task.conversation_id, given.run)
    return orders
