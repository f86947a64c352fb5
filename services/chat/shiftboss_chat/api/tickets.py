"""Holds a machine that has joined to the conversations of the runs that it was given."""

import hmac

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import PermissionDenied


def check_ticket(signer: Signer, caller: Caller, change: ConversationWrite) -> None:
    """The scheduler signed it, so this works while that is down, or ahead of its events."""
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
