"""Restricts a joined machine's writes to the conversations of the runs assigned to it."""

import hmac

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import PermissionDenied


def check_ticket(signer: Signer, caller: Caller, change: ConversationWrite) -> None:
    """Raise unless the write has a valid ticket for this machine, conversation and run.

    The scheduler signs the ticket, so the check works while the scheduler is down, and before chat
    has received its events about the run.
    """
    run = caller.only_run or change.run
    ticket = signer.ticket(caller.subject, change.conversation.id, run)
    runs = {write.item.run for write in change.writes}
    if not (hmac.compare_digest(ticket, change.ticket) and runs <= {"", run}):
        raise _not_given(caller.subject)


def check_attach_session(machine: str, stored: Conversation) -> None:
    if stored.machine != machine:
        raise _not_given(machine)


def _not_given(machine: str) -> PermissionDenied:
    return PermissionDenied(
        f"{machine} was not given that run, and a machine speaks only for its own.",
        reason="RUN_NOT_GIVEN",
    )
