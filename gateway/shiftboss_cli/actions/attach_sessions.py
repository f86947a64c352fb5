"""Uploads the conversation of an `attach` session to the chat service."""

import sqlite3

import grpc

from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_chat.histories.attach_sessions import AttachSession
from shiftboss_chat.histories.content import READ_ERRORS
from shiftboss_cli.actions import attach_sandboxes
from shiftboss_cli.actions.foreground import safe_remark
from shiftboss_cli.render.output import full_stop
from shiftboss_client import Client
from shiftboss_common.errors import Unavailable
from shiftboss_common.text.plain import counted

FOLDER = "visits"


def deliver(client: Client, session: AttachSession) -> None:
    """Upload a session. A failure only prints a warning, since the session stays on disk."""
    try:
        count = session.deliver(IngestServiceStub(client.channel("chat")))
    except (grpc.RpcError, Unavailable, sqlite3.Error, *READ_ERRORS) as error:
        cause = client.explain(error) if isinstance(error, grpc.RpcError) else full_stop(error)
        safe_remark(
            f"What was said in task {session.task} is not stored yet. {cause}"
            " The next `shiftboss import` or `shiftboss attach` adds it."
        )
        return
    if count:
        safe_remark(f"Added {counted(count, 'item')} to the conversation of task {session.task}.")
    elif not session.found_history:
        safe_remark(
            f"Found no history of task {session.task} in its agent's usual place, so added nothing."
        )


def deliver_abandoned(client: Client) -> None:
    """Upload the sessions left by any `attach` that was killed or could not reach chat."""
    attach_sandboxes.end_abandoned(client.home.path / FOLDER)
    for session in AttachSession.abandoned_in(client.home.path / FOLDER):
        deliver(client, session)
